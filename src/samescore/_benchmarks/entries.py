"""From benchmarks' names to suite entries, and from any entry to its datasets."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator

from samescore._benchmarks.catalogue import LM_EVAL, Definition, definition
from samescore._data import paths
from samescore._data.dataset import Dataset
from samescore._data.keys import Benchmark, Count, Entry, Natural, Text, base_of, given_keys
from samescore._data.reading import read_dataset
from samescore._data.task import Task
from samescore._data.wording import flag
from samescore._errors import InputError
from samescore._tasks import TASKS

#: A user's key, and the benchmark's keys that it replaces.
REPLACES = {"data": ("hub",), "hub": ("data",), "prompt": ("template",), "template": ("prompt",)}


class LmEvalEntry(Entry):
    """A task, group or tag of lm-eval, with the settings that override its own."""

    benchmark: Text
    few_shot: Natural | None = None
    max_new_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    repeats: Count | None = None
    seed: int = 0
    data_dir: Path | None = Field(default=None, exclude=True, validate_default=True)

    @field_validator("benchmark")
    @classmethod
    def _file_is_found(cls, name: str, info: ValidationInfo) -> str:
        is_file = name.endswith((".yaml", ".yml"))
        return LM_EVAL + paths.existing(name.removeprefix(LM_EVAL), base_of(info)) if is_file else name

    @field_validator("data_dir")
    @classmethod
    def _is_the_runs(cls, given: Path | None, info: ValidationInfo) -> Path | None:
        if given:
            raise InputError("Give it as --data-dir.")
        return (info.context or {}).get("data_dir")


def is_lm_eval(tree: Any) -> bool:
    return str(given_keys(tree).get("benchmark")).startswith(LM_EVAL)


def entries_of(names: Sequence[str], overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A suite's `datasets` for these benchmarks."""
    entries = {name: {"benchmark": name} for name in filter(None, map(str.strip, names))}
    if not entries:
        raise InputError("No benchmark is named. `samescore benchmarks` lists them.")
    return overridden(entries, overrides)


def overridden(entries: Mapping[str, Any], overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """Set each flag's key in the entries that have such a key."""
    changed, overrides = dict(entries), given_keys(overrides)
    unused = dict(overrides)
    for name, entry in entries.items() if overrides else ():
        known = _known_keys(given_keys(entry))
        if own := {key: value for key, value in overrides.items() if key in known}:
            changed[name] = dict(entry) | own
        unused = {key: value for key, value in unused.items() if key not in known}
    for key in unused:
        raise InputError(f"{flag(key)} means nothing for {', '.join(entries)}. Leave it out.")
    return changed


def _known_keys(entry: Mapping[str, Any]) -> Collection[str]:
    if is_lm_eval(entry):
        return LmEvalEntry.model_fields
    if "benchmark" in entry:
        entry = definition(str(entry["benchmark"]).partition(":")[0]).dataset
    return TASKS[entry["task"]].model_fields if str(entry.get("task")) in TASKS else ()


def expanded(name: str, tree: Mapping[str, Any], data_dir: Path | None) -> dict[str, dict[str, Any]]:
    """The whole entries, by name, for one that names a benchmark of the library."""
    family, _, wanted = str(tree["benchmark"]).partition(":")
    found = definition(family)
    given = {key: value for key, value in tree.items() if value is not None}
    if "data" in found.dataset and not (data_dir or "data" in given):
        raise InputError(
            f"{family} is not on the hub. Give its files with --data-dir; `samescore benchmarks {family}` says how."
        )
    parts, entries = found.parts_for(wanted or None), {}
    for part in parts:
        keys = keys_of(found, part, data_dir)
        benchmark = Benchmark(
            name=f"{family}:{part}" if part else family,
            version=found.version,
            keys=keys,
            subjects=found.subjects,
            subject=part if found.subjects else None,
            rolling=found.rolling,
        )
        entries[f"{name}:{part}" if len(parts) > 1 else name] = _merged(keys, given) | {
            "benchmark": benchmark
        }
    return entries


def read_datasets(name: str, entry: Entry, *, limit: int | None, **options: Any) -> list[Dataset]:
    """`options` are those of `read_dataset`. An entry of lm-eval may give several datasets, under its own names."""
    if isinstance(entry, Task):
        return [read_dataset(name, entry, limit=limit, **options)]
    from samescore._benchmarks.lm_eval import load

    assert isinstance(entry, LmEvalEntry)
    return load(
        entry.benchmark.removeprefix(LM_EVAL),
        limit=min(filter(None, [limit, entry.limit]), default=None),
        data_dir=entry.data_dir,
        **entry.model_dump(exclude={"benchmark", *Entry.model_fields}),
    )


def keys_of(found: Definition, part: str | None, data_dir: Path | None) -> dict[str, Any]:
    """The whole entry of a benchmark, or of one of its parts."""
    keys = _merged(found.dataset, found.parts.get(part or "", {}))
    if part and found.subjects:
        keys["by"] = [each for each in keys["by"] if each != found.subjects]
    if "data" in keys:
        files = keys["data"].items()
        keys["data"] = {title: str(Path(data_dir or "", file.format(part=part))) for title, file in files}
    return keys


def _merged(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`few_shot` and `hub` are merged key by key, so `few_shot: 2` keeps the benchmark's examples and their order."""
    replaced = {each for key in changes for each in REPLACES.get(key, ())}
    merged = {key: value for key, value in keys.items() if key not in replaced} | dict(changes)
    for key, short_for in (("few_shot", "count"), ("hub", "name")):
        if key in keys and key in changes:
            change = changes[key] if isinstance(changes[key], Mapping) else {short_for: changes[key]}
            own = {
                inner: value for inner, value in keys[key].items() if inner != "split" or "data" not in change
            }
            merged[key] = own | dict(change)
    if "data" in changes and str(given_keys(merged.get("few_shot")).get("count")) == "0":
        merged["few_shot"] = {key: value for key, value in merged["few_shot"].items() if key != "split"}
    return merged

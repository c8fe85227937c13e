"""A suite file becomes a `Suite`, or an error that lists all that is wrong with it."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from samescore._benchmarks import catalogue
from samescore._benchmarks.entries import REPLACES, expanded, is_lm_eval, overridden
from samescore._data import paths
from samescore._data.keys import Section, as_list, given_keys, is_texts
from samescore._data.task import Task
from samescore._data.wording import Keys, LineOf, listed, located
from samescore._errors import InputError, suggestion
from samescore._files.columns.cells import shown
from samescore._files.options import TABLE_OPTIONS
from samescore._models.backends import backend_of
from samescore._suite.config import rules
from samescore._suite.config.schema import FORMAT, AnyTask, Included, ModelEntry, Suite
from samescore._suite.config.tree import MOST_BYTES, Document, Problem, as_yaml, read_tree
from samescore._suite.executors.settings import SlurmSettings
from samescore._tasks import TASKS

_NEEDED = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "string": "text",
    "list": "a list",
    "sequence": "a list",
    "is": "a list",
    **dict.fromkeys(("dict", "model", "dataclass"), "a mapping of keys to values"),
}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
_MISSING = {
    "models": "Name each model, as in models: {small: distilgpt2}.",
    "datasets": "Name each dataset, and under it give its `task` and `data`.",
    "task": f"Give one of {', '.join(TASKS)}.",
    "path": "Give a Hugging Face name or folder, file.py:name, or the name of an endpoint's model.",
    "name": "Give the dataset's name on the hub, or its folder.",
    "split": "Give the one to score, as in hub: {name: ..., split: test}.",
    "count": "Give how many there are for each sample.",
}
#: What other tools call our keys, where the spelling gives no hint.
_KNOWN_AS = {
    **dict.fromkeys(("model", "name", "pretrained"), "path"),
    **dict.fromkeys(("base_url", "endpoint", "api_base"), "url"),
    **dict.fromkeys(("api_key", "key", "token"), "key_variable"),
    **dict.fromkeys(("label", "reference", "references", "answer", "doc_to_target"), "target"),
    **dict.fromkeys(("doc_to_text", "question"), "prompt"),
    **dict.fromkeys(("options", "doc_to_choice"), "choices"),
    **dict.fromkeys(("file", "path"), "data"),
    **dict.fromkeys(("split", "dataset_path"), "hub"),
    "until": "stop",
    "tasks": "datasets",
    "subset": "config",
}


def load_suite(path: str | os.PathLike[str]) -> Suite:
    return load_with_lines(path)[0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Additions:
    """What the command line adds to a suite."""

    data_dir: Path | None = None
    #: Further model entries, with absolute paths. One whose name the suite has is ignored.
    models: Mapping[str, Any] | None = None
    #: Keys for every dataset that has them.
    overrides: Mapping[str, Any] | None = None


def load_with_lines(path: str | os.PathLike[str], **additions: Any) -> tuple[Suite, LineOf]:
    """Paths in the file are relative to it; those in a pipe, to the working directory."""
    return _loaded(Path(path), Additions(**additions), ())


def _loaded(path: Path, additions: Additions, within: tuple[Path, ...]) -> tuple[Suite, LineOf]:
    """`within` has the files that include this one."""
    if path.resolve() in within:
        raise InputError(f"{path} includes itself. Delete it from `include`.")
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        is_name = not within and catalogue.is_benchmark(str(path))
        hint = f" To run benchmarks, write --benchmarks {path}." if is_name else ""
        raise InputError(f"Cannot read {path}: {error.strerror or error}.{hint}") from None
    if len(content) > MOST_BYTES:
        raise InputError(
            f"{path} is over {MOST_BYTES >> 20} MiB, so it is not a suite. Data goes in files of its own."
        )
    is_piped = not path.is_file() or path.parent == Path("/dev")
    document = read_tree(content, str(path))
    suite = _validated(
        document, Path() if is_piped else path.parent, str(path), False, additions, (*within, path.resolve())
    )
    return suite, lambda keys: f"{path}, line {document.line(Problem(keys, ''))}: "


def parse_suite(tree: Any, base: Path, *, flags: bool = False, **additions: Any) -> Suite:
    """With `flags`, errors speak of flags, and a key that has its default may stand where it means nothing."""
    return _validated(Document(tree), base, None, flags, Additions(**additions), (Path(),))


def resolved_yaml(suite: Suite) -> str:
    """The suite with absolute paths and with its defaults, so that it means the same anywhere and later."""
    tree = suite.model_dump(mode="json", exclude_none=True)
    for name, model in suite.models.items():
        backend, given = backend_of(model.spec()), tree["models"][name]
        keys = [key for key in ("path", *given) if given[key] != [] and rules.model_has(key, backend)]
        tree["models"][name] = {key: given[key] for key in keys}
    for name, given in tree["datasets"].items():
        # An empty list stays where it switches off a benchmark's own, as `stop: []` does.
        entry = suite.datasets[name]
        usual = entry.benchmark.keys if isinstance(entry, Task) and entry.benchmark else {}
        keys = [
            key
            for key in ("benchmark", "task", *given)
            if key in given and (given[key] != [] or usual.get(key)) and key not in TABLE_OPTIONS
        ]
        keys += [key for key in TABLE_OPTIONS if key in given and "hub" not in given]
        tree["datasets"][name] = {key: given[key] for key in keys}
    tree["slurm"] = {key: value for key, value in tree["slurm"].items() if value}
    tree = {key: value for key, value in tree.items() if value}
    return as_yaml(tree)


def _validated(
    document: Document,
    base: Path,
    name: str | None,
    flags: bool,
    additions: Additions,
    within: tuple[Path, ...],
) -> Suite:
    tree = document.tree
    if not isinstance(tree, Mapping):
        raise InputError(f"{name or 'This'} is not a suite: it needs the keys `models` and `datasets`.")
    if tree.get("format") not in (None, FORMAT, str(FORMAT)):
        raise InputError(
            f"{name or 'The suite'} has format {shown(tree['format'])}, but this samescore reads format {FORMAT}. "
            "Upgrade it."
        )
    # An x- key is a place for anchors.
    tree = {key: value for key, value in tree.items() if not str(key).startswith("x-")}
    data_dir = additions.data_dir and Path(paths.existing(str(additions.data_dir), Path.cwd()))
    files = as_list(tree.get("include"))
    for file in reversed(files) if is_texts(files) else ():
        tree = _over(_loaded(base / Path(file).expanduser(), Additions(data_dir=data_dir), within)[0], tree)
    if additions.models and isinstance(models := tree.get("models") or {}, Mapping):
        tree["models"] = {
            **models,
            **{name: each for name, each in additions.models.items() if name not in models},
        }
    if isinstance(tree.get("datasets"), Mapping):
        tree["datasets"] = overridden(tree["datasets"], additions.overrides)
    tree = _with_benchmarks(tree, data_dir, document.problems)
    problems = [*rules.problems_of(tree, flags=flags)]
    try:
        named = () if flags else list(given_keys(tree.get("models")))  # A flag's model is named by its path.
        context = {"base": base.absolute(), "flags": flags, "data_dir": data_dir, "models": named}
        suite = (Included if len(within) > 1 else Suite).model_validate(tree, context=context)
    except ValidationError as error:
        found = [problem for each in error.errors() if (problem := _problem(each))]
        # A key that does not belong needs no word about its value.
        misplaced = {each.keys for each in problems if len(each.keys) > 2}
        problems += [each for each in found if each.keys not in misplaced]
    unread = {problem.keys for problem in document.problems}
    unknown = {keys[:2] for keys in unread if keys[2:] == ("benchmark",)}
    problems = [each for each in problems if each.keys not in unread and each.keys[:2] not in unknown]
    problems = [*document.problems, *problems]
    if not problems:
        return suite
    messages = [
        (f"{name}, line {document.line(each)}: " if name else "")
        + located(each.keys, each.sentence, flags=flags)
        for each in sorted(problems, key=document.line)
    ]
    raise InputError(listed(messages))


def _over(included: Suite, tree: dict[str, Any]) -> dict[str, Any]:
    """The tree with the included file's entries. In an entry that both have, the tree's keys win."""
    merged = dict(tree)
    for section, entries in included.model_dump(mode="json", exclude_unset=True, exclude={"format"}).items():
        if isinstance(own := tree.get(section) or {}, Mapping):
            merged[section] = {name: each for name, each in entries.items() if each}
            if section == "datasets":
                merged[section] = _datasets_over(entries, own)
                continue
            for name, each in own.items():
                both = isinstance(each, Mapping) and isinstance(entries.get(name), Mapping)
                merged[section][name] = entries[name] | dict(each) if both else each
    return merged


def _datasets_over(included: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A benchmark's bare name stands for all its parts, and a part's own keys win over those."""
    merged = dict(included)
    for name in sorted(own, key=lambda name: not _parts_of(name, included)):
        entry, parts = own[name], _parts_of(name, included)
        bases = {each: merged[each] for each in parts or [name] if each in merged}
        benchmark = given_keys(entry).get("benchmark")
        theirs = [base.get("benchmark") for base in bases.values()]
        is_same = benchmark is None or theirs in ([None], [benchmark], _usual_parts(str(benchmark)))
        if bases and is_same and isinstance(entry, Mapping):
            replaced = {each for key in given_keys(entry) for each in REPLACES.get(key, ())}
            changes = {key: value for key, value in entry.items() if not (parts and key == "benchmark")}
            for each, base in bases.items():
                merged[each] = {key: value for key, value in base.items() if key not in replaced} | changes
        else:  # Another benchmark must not inherit this one's protocol.
            merged = {each: base for each, base in merged.items() if each not in parts} | {name: entry}
    return merged


def _parts_of(name: str, entries: Mapping[str, Any]) -> list[str]:
    """The entries that a benchmark of several parts became, in an included file that gave it this name."""
    found = {
        each: str(given_keys(entry).get("benchmark"))
        for each, entry in entries.items()
        if str(each).startswith(f"{name}:") and name not in entries
    }
    for family in {each.partition(":")[0] for each in found.values()}:
        parts = {name + whole.removeprefix(family): whole for whole in _usual_parts(family)}
        if len(parts) > 1 and parts.items() <= found.items():
            return list(parts)
    return []


def _usual_parts(benchmark: str) -> list[str]:
    """The full names of the parts for which a bare name stands."""
    parts = catalogue.definition(benchmark).usual_parts if benchmark in catalogue.names() else ()
    return [f"{benchmark}:{part}" for part in parts]


def _with_benchmarks(tree: dict[str, Any], data_dir: Path | None, problems: list[Problem]) -> dict[str, Any]:
    """Fill in the entries that name a benchmark. One may become several, and a group then holds them all."""
    if not isinstance(tree.get("datasets"), Mapping):
        return tree
    entries = tree["datasets"]
    parts = {}
    for name, entry in entries.items():
        parts[name] = {name: entry}
        if isinstance(entry, Mapping) and entry.get("benchmark") is not None and not is_lm_eval(entry):
            try:
                parts[name] = expanded(name, entry, data_dir)
            except InputError as error:
                problems.append(Problem(("datasets", name, "benchmark"), str(error)))
    tree = tree | {"datasets": {name: entry for each in parts.values() for name, entry in each.items()}}
    if isinstance(groups := tree.get("groups"), Mapping):
        tree["groups"] = {
            name: [
                part
                for each in as_list(given)
                for part in parts.get(each) or _parts_of(each, entries) or [each]
            ]
            if is_texts(as_list(given))
            else given
            for name, given in groups.items()
        }
    return tree


def _problem(error: ErrorDetails) -> Problem | None:
    kind, given, context = error["type"], error["input"], error.get("ctx", {})
    # Pydantic's path also names the member of a union that it tried, and whether a key or its value is bad.
    keys = tuple(key for key in error["loc"] if key != "[key]")
    if keys[:1] == ("slurm",):
        keys = keys[: 3 if keys[1:2] in (("options",), ("setup",)) else 2]
    if kind == "default_factory_not_called":
        return None
    if kind == "value_error":
        return Problem(keys, str(context["error"]))
    if kind == "missing":
        return Problem(keys[:-1], f"`{keys[-1]}` is missing. {_MISSING.get(str(keys[-1]), '')}".strip())
    if kind in ("extra_forbidden", "unexpected_keyword_argument", "invalid_key"):
        return Problem(keys, _unknown_key(keys))
    if kind in ("too_short", "string_too_short"):
        return Problem(keys, f"It is empty. {_MISSING.get(str(keys[-1]), 'Give a value, or leave it out.')}")
    if kind == "too_long":
        return Problem(keys, f"It has {len(given)} items, but at most {context['max_length']} are allowed.")
    if kind == "literal_error":
        known = re.findall("'([^']*)'", context["expected"])
        return Problem(
            keys, f"{shown(given)} is unknown.{suggestion(str(given), known)} Give {context['expected']}."
        )
    if bound := next((each for each in _BOUNDS if each in context), None):
        return Problem(keys, f"It is {given}, but must be {_BOUNDS[bound]} {context[bound]:g}.")
    needed = _NEEDED.get(kind.partition("_")[0])
    if needed is None:
        return Problem(keys, f"{error['msg']}.")
    came = (
        "a mapping" if isinstance(given, Mapping) else "a list" if isinstance(given, list) else shown(given)
    )
    advice = " Put it in double quotes." if needed == "text" else ""
    if len(keys) == 1 and keys[0] in _MISSING:
        advice = f" {_MISSING[str(keys[0])]}"
    return Problem(keys, f"It is {'null' if given is None else came}, but must be {needed}.{advice}")


def _unknown_key(keys: Keys) -> str:
    """The value is left out, as it may be a secret."""
    *parents, key = map(str, keys)
    if parents == ["slurm"]:
        known = [field.name for field in dataclasses.fields(SlurmSettings)]
    else:
        section = {"models": ModelEntry, "datasets": AnyTask}[parents[0]] if parents else Suite
        for parent in parents[2:]:
            section = _section_in(section.model_fields[parent].annotation)
        known = list(section.model_fields)
    if key in known:
        return "It cannot be changed for a task of lm-eval. Leave it out."
    hint = f" Did you mean {_KNOWN_AS[key]!r}?" if _KNOWN_AS.get(key) in known else suggestion(key, known)
    return "There is no such key." + (hint or f" The keys here are {', '.join(known)}.")


def _section_in(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)

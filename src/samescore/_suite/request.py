"""From what a command or `ss.run` was given to one suite: a file or a mapping, benchmarks' names, or one table."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from samescore._benchmarks.entries import entries_of
from samescore._cluster.notices import log
from samescore._data import paths
from samescore._data.wording import LineOf, no_line
from samescore._errors import InputError, suggestion
from samescore._models.python.source import REFERENCE
from samescore._results.display import printable
from samescore._specs import parse
from samescore._suite.config.file import load_with_lines, parse_suite
from samescore._suite.config.schema import ModelEntry, Suite
from samescore._suite.from_suite import work_of
from samescore._suite.work import Work


@dataclass(frozen=True, kw_only=True)
class Request:
    suite: Path | Mapping[str, Any] | None = None
    #: Entries by name. Beside a suite they run in place of its models, and one of its names stands for its entry.
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    benchmarks: Sequence[str] = ()
    #: A dataset's keys. They describe the one table, or override the benchmarks' own.
    keys: Mapping[str, Any] = field(default_factory=dict)
    only: Sequence[str] = ()
    baseline: str | None = None
    data_dir: Path | None = None
    limit: int | None = None
    batch_size: int | None = None
    seed: int = 0
    #: Whether it came from flags, so that messages name those and not a suite's keys.
    flags: bool = False

    def work(self) -> Work:
        """The suite, with its data read and checked."""
        if self.data_dir and not self.data_dir.is_dir():
            raise InputError(f"There is no folder {self.data_dir}, which --data-dir names.")
        suite, line_of = (self._assembled(), no_line) if self.suite is None else self._loaded(self.suite)
        models = list(self.models or suite.models)
        if self.baseline is not None and self.baseline not in models:
            if self.baseline not in suite.models:
                raise InputError(
                    f"--baseline {self.baseline} is not one of the models.{suggestion(self.baseline, suite.models)} "
                    f"They are {', '.join(suite.models)}."
                )
            models.insert(0, self.baseline)
        if models == [self.baseline]:
            raise InputError(
                f"--baseline {self.baseline} is the only model. Give another to compare with it."
            )
        work = work_of(
            _selected(suite, models, self.only),
            limit=self.limit,
            batch_size=self.batch_size,
            flags=self.flags and self.suite is None,
            line_of=line_of,
        )
        return replace(work, baseline=self.baseline)

    def _assembled(self) -> Suite:
        if not self.models or bool(self.benchmarks) == ("data" in self.keys):
            raise InputError(
                "Give a suite file, or --model with either --benchmarks or --data. `samescore run --help` lists the "
                "flags."
            )
        tree = {"models": self.models, "datasets": self._benchmarks() if self.benchmarks else self._table()}
        return parse_suite(tree, Path(), flags=self.flags, data_dir=self.data_dir)

    def _benchmarks(self) -> dict[str, Any]:
        if self.seed:
            with contextlib.suppress(
                InputError
            ):  # If none of them draws anything, it is the resampling's alone.
                return entries_of(self.benchmarks, {**self.keys, "seed": self.seed})
        return entries_of(self.benchmarks, self.keys)

    def _table(self) -> dict[str, Any]:
        entry = {"task": "classification", **self.keys}
        if entry.get("few_shot") or entry.get("temperature") or entry.get("repeats"):
            entry["seed"] = self.seed
        return {"standard input" if entry["data"] == "-" else printable(entry["data"]): entry}

    def _loaded(self, source: Path | Mapping[str, Any]) -> tuple[Suite, LineOf]:
        overrides = {key: value for key, value in self.keys.items() if key == "repeats"}
        for key in [
            *["benchmark"] * bool(self.benchmarks),
            *(each for each in self.keys if each not in overrides),
        ]:
            flag = "benchmarks" if key == "benchmark" else key.replace("_", "-")
            raise InputError(f"--{flag} cannot be given beside a suite. Put `{key}` into {source}.")
        models = {name: _anchored(entry) for name, entry in self.models.items()}
        additions: dict[str, Any] = {"data_dir": self.data_dir, "models": models, "overrides": overrides}
        if isinstance(source, Path):
            suite, line_of = load_with_lines(source, **additions)
        else:
            suite, line_of = parse_suite(source, Path(), **additions), no_line
        for name, entry in models.items():
            if self.models[name] != {"path": name} and not _agrees(suite.models[name], entry):
                raise InputError(
                    f"The suite has a model {name} already. Change its keys there, or use another name."
                )
        return suite, line_of


def _anchored(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """A suite's paths start at its file, but a path that is given beside it starts at the working folder."""
    with contextlib.suppress(ValidationError):  # The suite's own check reports it, with all other problems.
        return ModelEntry.model_validate(entry).model_dump(include=set(entry))
    path = str(entry.get("path", ""))
    if entry.get("url") or not path:
        return entry
    is_code = REFERENCE.fullmatch(path) and not Path(path).is_dir()
    return {**entry, "path": (paths.python_object if is_code else paths.folder_or_hub_name)(path, Path.cwd())}


def _agrees(model: ModelEntry, entry: Mapping[str, Any]) -> bool:
    return all(getattr(model, key, None) == value for key, value in entry.items())


def _selected(suite: Suite, models: Sequence[str], only: Sequence[str]) -> Suite:
    """The suite with these models alone, on the datasets that `only` names.

    A group stays if all its datasets do. Another model stays if it is their judge, but is not itself evaluated.
    """
    wanted = {each for name in only for each in _datasets_named(suite, name)} or set(suite.datasets)
    entries = {name: entry for name, entry in suite.datasets.items() if name in wanted}
    runs = {
        name: [each for each in entry.models or models if each in models] for name, entry in entries.items()
    }
    if not any(runs.values()):
        raise InputError(f"Each of these datasets has a list of `models` without {' or '.join(models)}.")
    for name in (name for name, own in runs.items() if not own):
        log.info(f"The dataset {name} is left out, since its `models` lacks {' and '.join(models)}.")
        del entries[name]
    specs = (
        spec
        for entry in entries.values()
        for text in getattr(entry, "metrics", None) or ()
        for spec in parse(text)
    )
    judges = [
        judge for spec in specs if (judge := paths.judge_among(spec, suite.models)) and judge not in models
    ]
    datasets = {
        name: entry.model_copy(update={"models": runs[name]}) if entry.models or judges else entry
        for name, entry in entries.items()
    }
    groups = {name: members for name, members in suite.groups.items() if datasets.keys() >= set(members)}
    chosen = {name: suite.models[name] for name in [*models, *judges]}
    return suite.model_copy(update={"models": chosen, "datasets": datasets, "groups": groups})


def _datasets_named(suite: Suite, name: str) -> Sequence[str]:
    """A dataset, a group's members, or the parts of a benchmark."""
    parts = [each for each in suite.datasets if each.startswith(f"{name}:")]
    if found := [name] if name in suite.datasets else suite.groups.get(name, parts):
        return found
    known = [*suite.datasets, *suite.groups]
    raise InputError(
        f"--only names {name!r}, which is not in the suite.{suggestion(name, known)} It has {', '.join(known)}."
    )

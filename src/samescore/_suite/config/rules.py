"""Which keys of a suite go together. The rules read the tree as it was given, so they hold beside any bad value."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic.fields import FieldInfo

from samescore._benchmarks.entries import is_lm_eval
from samescore._data.keys import given_keys
from samescore._data.task import Problems
from samescore._data.wording import Keys
from samescore._errors import suggestion
from samescore._files.options import TABLE_OPTIONS
from samescore._models.backend import Backend
from samescore._models.backends import BACKENDS, backend_of
from samescore._models.spec import ModelSpec
from samescore._suite.config.schema import ModelEntry
from samescore._suite.config.tree import Problem
from samescore._tasks import KEYS, TASKS


def model_has(key: str, backend: type[Backend]) -> bool:
    return key in backend.keys or not any(key in each.keys for each in BACKENDS)


def problems_of(tree: Any, *, flags: bool) -> Iterator[Problem]:
    """With `flags`, a key that has its default counts as not given."""
    suite = given_keys(tree)
    models = {
        name: given_keys({"path": each} if isinstance(each, str) else each)
        for name, each in _named(suite, "models")
    }
    backends = {
        name: backend_of(
            ModelSpec(path=str(entry.get("path")), url=entry.get("url"), engine=entry.get("engine"))
        )
        for name, entry in models.items()
        if "path" in entry and not str(entry["path"]).endswith(".py")
    }
    for name, backend in backends.items():
        for key in _changed(models[name], ModelEntry.model_fields) if flags else models[name]:
            if not model_has(key, backend):
                owners = " or ".join(each.description for each in reversed(BACKENDS) if key in each.keys)
                yield Problem(("models", name, key), f"`{key}` is only for {owners}. Leave it out.")
    datasets = {name: given_keys(entry) for name, entry in _named(suite, "datasets")}
    for name, entry in datasets.items():
        running = _strings(entry["models"]) if "models" in entry else list(models)
        yield from _unknown(("datasets", name, "models"), running, list(models), "model")
        if is_lm_eval(entry):
            continue
        own = {model: backends[model] for model in running if model in backends}
        for keys, sentence in _of_dataset(_changed(entry, KEYS) if flags else entry, own, flags):
            yield Problem(("datasets", name, *keys), sentence)
    for name, members in _named(suite, "groups"):
        if name in datasets:
            yield Problem(("groups", name), "A dataset has this name too. Rename the group.")
        yield from _unknown(("groups", name), _strings(members), list(datasets), "dataset")


def _of_dataset(entry: Mapping[str, Any], backends: Mapping[str, type[Backend]], flags: bool) -> Problems:
    if not entry:
        return
    if "data" in entry and "hub" in entry:
        yield ("hub",), "Give `data` or `hub`, not both."
    if "data" not in entry and "hub" not in entry:
        yield (), "The data is missing. Give a file as `data`, or a name as `hub`."
    if (task := TASKS.get(str(entry.get("task")))) is None:
        return
    for key in entry:
        if key in KEYS and key not in task.model_fields:
            owners = " and ".join(name for name, each in TASKS.items() if key in each.model_fields)
            yield (key,), f"`{key}` is only for {owners}, not {entry['task']}. Leave it out."
        elif key in TABLE_OPTIONS and "hub" in entry and "data" not in entry:
            yield (key,), f"`{key}` is only for files, not for `hub`. Leave it out."
    yield from task.problems(entry, backends, flags)


def _unknown(keys: Keys, names: list[str], known: list[str], noun: str) -> Iterator[Problem]:
    for name in names:
        if known and name not in known:
            listing = ", ".join(map(repr, known[:20]))
            yield Problem(
                keys, f"There is no {noun} {name!r}.{suggestion(name, known)} The {noun}s are {listing}."
            )


def _changed(entry: Mapping[str, Any], fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key not in fields or value != fields[key].default}


def _named(suite: Mapping[str, Any], section: str) -> list[tuple[str, Any]]:
    tree = suite.get(section)
    return [(str(name), entry) for name, entry in tree.items()] if isinstance(tree, Mapping) else []


def _strings(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return [str(each) for each in items if isinstance(each, str | int)]

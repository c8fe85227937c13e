"""Where lm-eval defines each name. Reading its 14,000 files takes many seconds, so the outcome is cached."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from samescore._benchmarks.lm_eval.requests import decoding_of
from samescore._cluster import log
from samescore._errors import InputError, install
from samescore._store.digests import cache_folder
from samescore._store.fingerprint import fingerprint
from samescore._store.writing import atomically

_FORMAT = 1


class Definition(NamedTuple):
    """A task, a group or a tag."""

    #: The folder of its YAML file. A tag has none.
    folder: str | None
    #: The names that a group or a tag stands for.
    members: list[str]
    #: The hub dataset that a task reads.
    dataset: str | None
    #: Why we cannot run it. It continues "lm-eval's task NAME ...".
    refusal: str | None


def search(word: str) -> list[str]:
    """The tasks, groups and tags whose names contain `word`."""
    return sorted(name for name in definitions() if word.casefold() in name.casefold())


def version() -> str:
    try:
        return metadata.version("lm_eval")
    except metadata.PackageNotFoundError:
        raise InputError(f"An lm-eval: benchmark needs lm-evaluation-harness. {install('lm-eval')}") from None


@functools.cache
def definitions() -> Mapping[str, Definition]:
    """All that the installed lm-eval defines."""
    key = fingerprint(_FORMAT, version(), _installation())
    path = cache_folder() / "lm-eval" / f"{key}.json"
    with contextlib.suppress(OSError, TypeError, ValueError):
        return {name: Definition(*fields) for name, fields in json.loads(path.read_bytes()).items()}
    from lm_eval.tasks import TaskManager

    log.info("Indexing lm-eval's tasks. This is done once for each installation.")
    found = definitions_in(TaskManager())
    with (
        contextlib.suppress(InputError),
        atomically(path, durable=False) as file,
    ):  # A read-only home only costs time.
        file.write(json.dumps(found).encode())
    return found


def definitions_in(manager: Any) -> dict[str, Definition]:
    """Those that one of lm-eval's `TaskManager`s has found."""
    return {
        name: Definition(None, sorted(entry.tags), None, None)
        if entry.cfg is None
        else Definition(
            str(entry.yaml_path.parent),
            members_of(entry.cfg),
            hub_dataset_of(entry.cfg),
            refusal_of(entry.cfg),
        )
        for name, entry in manager.task_index.items()
    }


def members_of(config: Mapping[str, Any]) -> list[str]:
    return list(_names_in(config["task"])) if isinstance(config.get("task"), list) else []


def hub_dataset_of(config: Mapping[str, Any]) -> str | None:
    """OWNER/NAME. None where the task reads files, or loads its data by a function."""
    path = config.get("dataset_path")
    is_name = isinstance(path, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", path)
    return path if is_name and not config.get("custom_dataset") else None


def refusal_of(config: Mapping[str, Any]) -> str | None:
    if config.get("doc_to_image") or config.get("doc_to_audio"):
        return "needs images or audio, and we give its tasks text alone."
    if config.get("unsafe_code"):
        return (
            "runs model-written code outside our sandbox. The benchmarks humaneval and mbpp, and the metric "
            "code_tests, run it inside."
        )
    try:
        decoding_of(config.get("generation_kwargs") or {})
    except InputError as error:
        return str(error)
    return None


def reachable(names: list[str], known: Mapping[str, Definition]) -> dict[str, Definition]:
    """These names and all their members, as far as they are defined. A group may also define a task in place."""
    found: dict[str, Definition] = {}
    waiting = list(names)
    while waiting:
        if (name := waiting.pop()) in known and name not in found:
            found[name] = known[name]
            waiting += found[name].members
    return found


def _names_in(members: list[Any]) -> Iterator[str]:
    """A member is a name, a task with settings, or a group with members of its own."""
    for member in members:
        for part in [member.get("group"), member.get("task")] if isinstance(member, Mapping) else [member]:
            if isinstance(part, str):
                yield part
            elif isinstance(part, list):
                yield from _names_in(part)


def _installation() -> list[str | int]:
    """Where lm-eval's tasks are, and when one was last added to any of their families, as in a user's clone."""
    import lm_eval

    tasks = Path(lm_eval.__file__).with_name("tasks")
    return [str(tasks), max(each.stat().st_mtime_ns for each in tasks.glob("[!_]*"))]

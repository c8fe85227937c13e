"""Which keys of a suite go together. The rules read the tree as it was given, so they hold beside any bad value."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from samescore._errors import suggestion
from samescore._models.requests import Task
from samescore._models.spec import ModelSpec
from samescore._suite.config.schema import TABLE_OPTIONS, DatasetEntry, ModelEntry
from samescore._suite.config.tree import Keys, Problem

_HEADS = ("classification", "regression")
_PROMPTED = ("generation", "multiple_choice")
#: The keys that only some tasks have.
_TASKS_OF = {
    "image": _HEADS,
    "target": _HEADS + _PROMPTED,
    **dict.fromkeys(
        ("prompt", "system", "few_shot", "seed", "answer_separator", "shot_separator"), _PROMPTED
    ),
    **dict.fromkeys(("choices", "target_is"), ("multiple_choice",)),
    **dict.fromkeys(("max_new_tokens", "temperature", "top_p", "stop", "extract"), ("generation",)),
    **dict.fromkeys(("window", "stride"), ("perplexity",)),
}
#: The keys that only some kinds of model have.
_KINDS_OF = {
    **dict.fromkeys(("dtype", "trust_remote_code", "max_length"), ("hub",)),
    "chat": ("hub", "endpoint"),
    **dict.fromkeys(("key_variable", "concurrency", "timeout", "retries"), ("endpoint",)),
}
_KINDS = {
    "hub": "a Hugging Face model",
    "own": "a model of your own",
    "endpoint": "an endpoint, given by `url`",
}


def dataset_has(key: str, task: str, *, from_hub: bool) -> bool:
    return task in _TASKS_OF.get(key, (task,)) and not (from_hub and key in TABLE_OPTIONS)


def model_has(key: str, kind: str) -> bool:
    return kind in _KINDS_OF.get(key, (kind,))


def problems_of(tree: Any, *, flags: bool) -> Iterator[Problem]:
    """With `flags`, a key that has its default counts as not given."""
    suite = _given(tree)
    models = {
        name: _given({"path": each} if isinstance(each, str) else each)
        for name, each in _named(suite, "models")
    }
    kinds = {
        name: ModelSpec(path=str(entry.get("path")), url=entry.get("url")).kind
        for name, entry in models.items()
        if "path" in entry and not str(entry["path"]).endswith(".py")
    }
    for name, kind in kinds.items():
        for key in _changed(models[name], ModelEntry) if flags else models[name]:
            if not model_has(key, kind):
                owners = " or ".join(_KINDS[each] for each in _KINDS_OF[key])
                yield Problem(("models", name, key), f"`{key}` is only for {owners}. Leave it out.")
    datasets = {name: _given(entry) for name, entry in _named(suite, "datasets")}
    for name, entry in datasets.items():
        running = _strings(entry["models"]) if "models" in entry else list(models)
        yield from _unknown(("datasets", name, "models"), running, list(models), "model")
        own_kinds = {model: kinds[model] for model in running if model in kinds}
        for keys, sentence in _of_dataset(
            _changed(entry, DatasetEntry) if flags else entry, own_kinds, flags
        ):
            yield Problem(("datasets", name, *keys), sentence)
    for name, members in _named(suite, "groups"):
        if name in datasets:
            yield Problem(("groups", name), "A dataset has this name too. Rename the group.")
        yield from _unknown(("groups", name), _strings(members), list(datasets), "dataset")


def _of_dataset(
    entry: Mapping[str, Any], kinds: Mapping[str, str], flags: bool
) -> Iterator[tuple[Keys, str]]:
    if not entry:
        return
    if "data" in entry and "hub" in entry:
        yield ("hub",), "Give `data` or `hub`, not both."
    if "data" not in entry and "hub" not in entry:
        yield (), "The data is missing. Give a file as `data`, or a name as `hub`."
    few_shot = _given(entry.get("few_shot"))
    if "split" in few_shot and ("data" in few_shot or "hub" not in entry):
        yield ("few_shot", "split"), "A split is only for `hub`, and in place of the examples' `data`."
    if (task := str(entry.get("task"))) not in get_args(Task):
        return
    for key in entry:
        if not dataset_has(key, task, from_hub=False):
            yield (key,), f"`{key}` is only for {' and '.join(_TASKS_OF[key])}, not {task}. Leave it out."
        elif not dataset_has(key, task, from_hub="data" not in entry and "hub" in entry):
            yield (key,), f"`{key}` is only for files, not for `hub`. Leave it out."

    if task in (*_HEADS, "multiple_choice") and "target" not in entry:
        yield (), f"{task} needs `target`: the column of right answers."
    if task == "generation" and few_shot.get("count", entry.get("few_shot")) not in (None, 0, "0"):
        if "target" not in entry:
            yield ("few_shot",), "The examples need their answers. Give `target`."
        if not entry.keys() & {"prompt", "input"} and set(kinds.values()) <= {"own"}:
            yield ("few_shot",), "The examples need `prompt` or `input`."
    if task == "generation" and "target" in _given(entry.get("extract")) and "target" not in entry:
        yield ("extract", "target"), "There is nothing to extract from. Give `target`."
    if task == "multiple_choice" and "choices" not in entry:
        yield (), "multiple_choice needs `choices`: a column of lists, or one column for each option."
    if task == "multiple_choice" and {"prompt", "input"} <= entry.keys():
        yield ("input",), "Give `prompt` or `input`, not both."
    if task in _HEADS and {"image", "input"} <= entry.keys():
        yield ("image",), "Give `input` or `image`, not both."

    # A user's own model gets every column, and needs none named.
    needs_prompt = task == "multiple_choice" or (task == "generation" and set(kinds.values()) - {"own"})
    if needs_prompt and not entry.keys() & {"prompt", "input"}:
        yield (
            (),
            f"{task} needs `prompt`, a text with {{column}} in it; or `input`, a column of whole prompts.",
        )
    if task in _HEADS and "hub" in kinds.values() and not entry.keys() & {"image", "input"}:
        how = " COLUMN: once for one text, or twice for a pair" if flags else ": a column of text, or two"
        yield (), f"A Hugging Face model needs `input`{how}. For images, give `image`."
    for model, kind in kinds.items():
        if kind == "endpoint" and task in _HEADS:
            advice = "Use `task: generation`" + (
                "." if flags else ", or list the other models under `models`."
            )
            yield (), f"The endpoint {model!r} gives text, so it cannot do {task}. {advice}"


def _unknown(keys: Keys, names: list[str], known: list[str], noun: str) -> Iterator[Problem]:
    for name in names:
        if known and name not in known:
            listing = ", ".join(map(repr, known[:20]))
            yield Problem(
                keys, f"There is no {noun} {name!r}.{suggestion(name, known)} The {noun}s are {listing}."
            )


def _given(tree: Any) -> dict[str, Any]:
    items = tree.items() if isinstance(tree, Mapping) else ()
    return {str(key): value for key, value in items if value is not None and value not in ([], ())}


def _changed(entry: Mapping[str, Any], section: type[ModelEntry | DatasetEntry]) -> dict[str, Any]:
    defaults = {name: field.default for name, field in section.model_fields.items()}
    return {key: value for key, value in entry.items() if value != defaults.get(key)}


def _named(suite: Mapping[str, Any], section: str) -> list[tuple[str, Any]]:
    tree = suite.get(section)
    return [(str(name), entry) for name, entry in tree.items()] if isinstance(tree, Mapping) else []


def _strings(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return [str(each) for each in items if isinstance(each, str | int)]

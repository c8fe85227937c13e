"""From a name to lm-eval's tasks and groups, with their data."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from samescore._benchmarks.lm_eval import index, isolation
from samescore._benchmarks.lm_eval.aggregation import Grades
from samescore._benchmarks.lm_eval.datasets import GroupDataset, TaskDataset
from samescore._benchmarks.lm_eval.index import Definition
from samescore._cluster import log
from samescore._data.dataset import Dataset
from samescore._errors import InputError, suggestion


def load(
    name: str,
    *,
    limit: int | None,
    data_dir: str | Path | None,
    few_shot: int | None = None,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    repeats: int | None = None,
    seed: int = 0,
) -> list[Dataset]:
    """The tasks of a task, group, tag or YAML file, and then each group that has scores of its own."""
    spec, needed = _find(name)
    for task, definition in needed.items():
        if definition.refusal:
            raise InputError(f"lm-eval's task {task} {definition.refusal}")
    # Importing rich.style draws from Python's generator, so it must happen before the seeding below. Otherwise a
    # task that imports it, as IFEval does through scikit-learn, would get other numbers the first time.
    import rich.style  # noqa: F401
    from lm_eval.tasks import TaskManager

    log.info(f"Loading {name} through lm-eval.")
    # Of two definitions of one name lm-eval takes the first by path, and a later folder overrides an earlier one.
    folders = sorted({each.folder for each in needed.values() if each.folder}, reverse=True)
    with isolation.isolated(name, "load"), isolation.without_progress_bars(), _reading_from(data_dir, needed):
        isolation.seed_generators(0, isolation.DEFAULT_SEED)
        loaded = TaskManager(include_path=folders, include_defaults=False).load([spec])
        states = isolation.generator_states()
    grades, tasks = Grades(), {}
    for title, task in loaded["tasks"].items():
        if refusal := index.refusal_of(vars(task.config)):
            raise InputError(f"lm-eval's task {title} {refusal}")
        notes = _override(task, few_shot, max_new_tokens, temperature, repeats)
        tasks[title] = TaskDataset(title, task, grades, states, limit=limit, seed=seed, notes=notes)
    groups = [
        GroupDataset(
            group, [tasks[each] for each in dict.fromkeys(t.task_name for t in group.get_all_tasks())], grades
        )
        for group in loaded["groups"].values()
        if group.has_aggregation
    ]
    return [*tasks.values(), *groups]


def _find(name: str) -> tuple[str, dict[str, Definition]]:
    """What to ask lm-eval for, and the definitions that it will need."""
    index.version()
    if not name.endswith((".yaml", ".yml")):
        if name not in (known := index.definitions()):
            raise InputError(
                f"lm-eval has no task, group or tag {name!r}.{suggestion(name, known)} "
                "`samescore benchmarks lm-eval:WORD` searches them."
            )
        return name, index.reachable([name], known)
    from lm_eval.tasks import TaskManager

    path = Path(name).resolve()
    try:
        config = yaml.load(path.read_bytes(), yaml.BaseLoader)  # It passes over lm-eval's !function tags.
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the lm-eval task {name}: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{name} is not an lm-eval task: it has no `task` key.")
    if not (members := index.members_of(config)):
        return str(path), {name: Definition(None, [], index.hub_dataset_of(config), None)}
    beside = index.definitions_in(TaskManager(include_path=path.parent, include_defaults=False))
    is_complete = all(member in beside for member in members)
    known = beside if is_complete else {**index.definitions(), **beside}
    group = config.get("group", "")  # lm-eval cannot load a group by its path.
    return group, index.reachable([group], known)


def _reading_from(
    data_dir: str | Path | None, needed: Mapping[str, Definition]
) -> contextlib.AbstractContextManager[Any]:
    """`datasets` reads a hub name as a folder if the working folder has one of that name.

    A user's task that names files is read from where the command was started, so that its relative paths hold.
    """
    on_the_hub = [each.dataset for each in needed.values() if each.dataset]
    if data_dir is None or not on_the_hub:
        return contextlib.nullcontext()
    for dataset in on_the_hub:
        if not Path(data_dir, dataset).is_dir():
            raise InputError(
                f"reads the dataset {dataset}, but there is no folder {Path(data_dir, dataset)}."
            )
    return contextlib.chdir(data_dir)


def _override(
    task: Any,
    few_shot: int | None,
    max_new_tokens: int | None,
    temperature: float | None,
    repeats: int | None,
) -> list[str]:
    """Apply the user's settings as lm-eval does its own flags. Returns the notes on them."""
    notes, changed = [], []
    if few_shot is not None and few_shot != (task.config.num_fewshot or 0):
        if task.config.num_fewshot == 0:
            notes.append("The task allows no few-shot examples, so it got none, as in lm-eval.")
        else:
            task.set_config("num_fewshot", few_shot)
            changed.append(f"few_shot {few_shot}")
    if task.OUTPUT_TYPE == "generate_until":
        if max_new_tokens is not None:
            task.set_config("generation_kwargs", {"max_gen_toks": max_new_tokens}, update=True)
            changed.append(f"max_new_tokens {max_new_tokens}")
        if temperature is not None:
            task.set_config(
                "generation_kwargs", {"temperature": temperature, "do_sample": temperature > 0}, update=True
            )
            changed.append(f"temperature {temperature}")
        if repeats not in (None, task.config.repeats):
            raise InputError(
                f"lm-eval's task {task.task_name} decides by its own filters what to do with several outputs. Set "
                "`repeats` in a copy of its YAML file, or use a benchmark of ours."
            )
    elif (max_new_tokens, temperature, repeats) != (None, None, None):
        notes.append(
            "The task generates nothing, so max_new_tokens, temperature and repeats do not apply to it."
        )
    if changed:
        notes.append(f"With {' and '.join(changed)}, this no longer follows the task's protocol.")
    return notes

"""The tasks. Each file whose name has no leading underscore defines one, and gives it its name."""

import importlib
import pkgutil

from pydantic.fields import FieldInfo

from samescore._data.task import Task


def _task_in(name: str) -> type[Task]:
    module = importlib.import_module(f"{__name__}.{name}")
    classes = [each for each in vars(module).values() if isinstance(each, type) and issubclass(each, Task)]
    [task] = [each for each in classes if each.__module__ == module.__name__]
    return task


TASKS: dict[str, type[Task]] = {
    name: _task_in(name) for _, name, _ in pkgutil.iter_modules(__path__) if not name.startswith("_")
}
#: Every key that some task has.
KEYS: dict[str, FieldInfo] = {
    key: each for task in reversed(TASKS.values()) for key, each in task.model_fields.items()
}

"""What the tasks share whose model reads columns as they are, with no prompt, and has one kind of output."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from samescore._arrays import take
from samescore._data.keys import Targets
from samescore._data.task import Problems, Source, Task, Wanted
from samescore._errors import RowError
from samescore._files import Kind
from samescore._models.backend import Backend


class UnpromptedTask(Task):
    #: What each column of `input` holds, and what `target` does, for messages.
    inputs_hold: ClassVar[Sequence[str]]
    target_holds: ClassVar[str]

    target: Targets = []  # noqa: RUF012

    @classmethod
    def problems(
        cls, given: Mapping[str, Any], backends: Mapping[str, type[Backend]], flags: bool
    ) -> Problems:
        task, inputs = given["task"], given.get("input", [])
        if "target" not in given:
            yield (), f"{task} needs `target`: the column of {cls.target_holds}."
        if (len(inputs) if isinstance(inputs, list | tuple) else 1) < len(cls.inputs_hold):
            yield (), f"{task} needs `input`: the column of {', and then that of '.join(cls.inputs_hold)}."
        yield from unable(cls, task, backends)

    def wanted(self, target: Kind, inputs: Kind) -> dict[str, Wanted]:
        columns = {f"input {place}": Wanted("input", [each], inputs) for place, each in enumerate(self.input)}
        return {"target": Wanted("target", self.target, target), **columns}

    def inputs_of(self, source: Source) -> list[Any]:
        return [take(source.values[f"input {place}"], source.kept) for place in range(len(self.input))]

    def titled(self, source: Source) -> dict[str, Any]:
        return dict(zip(map(source.values.rows.title, self.input), self.inputs_of(source), strict=True))


def unable(task: type[Task], name: str, backends: Mapping[str, type[Backend]]) -> Problems:
    for model, backend in backends.items():
        if task.request not in backend.requests:
            yield (), f"The model {model!r} is {backend.description}, which cannot do {name}."


def checked_texts(prediction: Sequence[Any], task: str) -> list[str]:
    """A user's Python model may have returned anything."""
    for row, each in enumerate(prediction):
        if not isinstance(each, str):
            raise RowError("prediction", row, f"is {reprlib.repr(each)}, but {task} needs a string.")
    return list(map(str, prediction))

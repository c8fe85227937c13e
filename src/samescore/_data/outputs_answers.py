"""From saved replies to what is graded: reasoning is set apart, the answer is extracted, and repeats are grouped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from samescore._arrays import listed, take
from samescore._data.dataset import Graded
from samescore._engine.declaration import Columns, Declaration
from samescore._errors import InputError, RowError
from samescore._files.columns.cells import shown
from samescore._models.reasoning import MARKERS, read_reply

if TYPE_CHECKING:
    from samescore._data.extract import Extract

_REASONED = "had reasoning before the answer, which was set apart and not scored"
_UNFINISHED = "ended while reasoning, so their answer is empty"


def extractor(pattern: str) -> "Extract":
    from pydantic import ValidationError

    from samescore._data.extract import Extract

    try:
        return Extract(prediction=pattern)
    except ValidationError as error:
        raise InputError(f"--extract: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None


def for_extraction(metric: Declaration) -> Columns:
    """An answer is found in text, so labels are compared as text too."""
    target = "text" if metric.columns.target == "labels" else metric.columns.target
    return replace(metric.columns, prediction="text", target=target, verbatim=metric.verbatim)


def answered(batch: Graded, extract: "Extract | None") -> Graded:
    """The batch with answers in place of whole replies, for each reading that gives them as text."""
    columns, remarks = dict(batch.columns), Counter[str]()
    texts: dict[str, Any] = {}
    for reading, (outputs, target) in batch.columns.items():
        if not isinstance(outputs[0], str):
            continue
        answers, whole = outputs, "\n".join(outputs)
        if any(marker in whole for marker in MARKERS):
            replies = [read_reply(output) for output in outputs]
            answers = [each.answer for each in replies]
            texts = {"output": outputs, "reasoning": [each.reasoning for each in replies]}
            remarks[_UNFINISHED] = sum(each.is_thinking for each in replies)
            remarks[_REASONED] = sum(each.reasoning is not None for each in replies) - remarks[_UNFINISHED]
        if extract:
            from samescore._data.extract import NOT_FOUND

            found = extract.predictions(answers, strip=not reading.verbatim)
            remarks[NOT_FOUND.replace("`extract`", "--extract")] = found.count(None)
            answers, texts["output"] = [each or "" for each in found], outputs
        columns[reading] = _numbers(answers) if extract and reading.target == "numbers" else answers, target
    absent = dict.fromkeys(("output", "reasoning"), [None] * len(batch.rows)) if texts else {}
    return replace(batch, columns=columns, texts=absent | texts, remarks=remarks)


def by_question(batch: Graded, questions: Sequence[Any]) -> Graded:
    """One row for each question, with a list of its outputs. Its rows must agree in their target, weight and slices.

    Its inputs are those of its first row.
    """
    rows: dict[Any, list[int]] = {}
    for row, question in enumerate(listed(questions)):
        rows.setdefault(question, []).append(row)
    firsts = np.array([each[0] for each in rows.values()])

    def first(column: Any) -> Any:
        return None if column is None else take(column, firsts)

    def lists(column: Any) -> list[list[Any]]:
        items = listed(column)
        return [[items[row] for row in each] for each in rows.values()]

    for name, column in [("target", batch.target), ("weight", batch.weight), *batch.slices.items()]:
        for question, cells in zip(rows, lists(column), strict=True) if column is not None else ():
            for row, cell in zip(rows[question][1:], cells[1:], strict=True):
                if not np.array_equal(cell, cells[0]):
                    here, owner, before = (
                        shown(np.asarray(each).tolist()) for each in (cell, question, cells[0])
                    )
                    problem = f"is {here}, but an earlier row of {owner} has {before}."
                    raise batch.restate(RowError(name, row, f"{problem} Repeats must share their {name}."))
    return replace(
        batch,
        rows=range(len(rows)),
        ids=list(rows),
        columns={key: (lists(outputs), first(target)) for key, (outputs, target) in batch.columns.items()},
        restate=lambda error: batch.restate(error.at(int(firsts[error.row]))),
        weight=first(batch.weight),
        inputs={name: (lists if name == "output" else first)(each) for name, each in batch.inputs.items()},
        slices={name: first(each) for name, each in batch.slices.items()},
        shown={name: first(each) for name, each in batch.shown.items()},
        texts={name: lists(each) for name, each in batch.texts.items()},
    )


def _numbers(answers: Sequence[str]) -> np.ndarray:
    numbers = np.empty(len(answers))
    for row, answer in enumerate(answers):
        try:
            numbers[row] = float(answer)
        except ValueError:
            raise RowError(
                "prediction", row, f"is {shown(answer)} after --extract, but a number is needed."
            ) from None
    return numbers

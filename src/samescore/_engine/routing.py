"""A prediction that is a mapping: each metric reads the entry that has its label, called its head."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any, Self

import numpy as np

from samescore._arrays import adopt, as_array, is_array, listed, namespace
from samescore._engine.batch import Batch
from samescore._engine.checks import Evidence, InputCheck
from samescore._errors import InputError, RowError, suggestion


class SharedLabel(str):
    """The label of one of several metrics of a head. With a label of its own, it reads `head_own`."""

    head: str

    @classmethod
    def of(cls, head: str, own: str | None) -> Self:
        self = cls(head if own is None else f"{head}_{own}")
        self.head = head
        return self


class OneValuePerBatch(InputCheck):
    """Some heads came as a single value for a whole batch. The evidence is their names."""

    def evidence(self, batch: Batch) -> Evidence:
        return set(batch.repeated)

    def note(self, evidence: set[str]) -> str:
        return (
            f"{' and '.join(map(repr, sorted(evidence)))} came as one value for a whole batch, so such a score "
            "depends on the batches and includes any padding. For the same bits, give a value for each sample."
        )


def routed(prediction: Mapping[Any, Any], target: Any, inputs: Any, heads: Mapping[str, bool]) -> Batch:
    """A batch that holds one for each head. `heads` says of each whether it may be a single value.

    A target that is not a mapping serves all heads. Entries that no head names are ignored.
    """
    for head in heads:
        if head not in prediction:
            keys = [str(key) for key in prediction]
            raise InputError(
                f"The prediction has no {head!r}.{suggestion(head, keys)} Its keys are {keys}, "
                f"and the metrics read {list(heads)}."
            )
    targets = {head: target.get(head) if isinstance(target, Mapping) else target for head in heads}
    columns = {head: prediction[head] for head in heads}
    repeated = [head for head, allowed in heads.items() if allowed and _is_single(columns[head])]
    sized = {head: each for head, each in columns.items() if head not in repeated}
    sized = sized or {head: each for head, each in targets.items() if each is not None}
    size = 1
    for head, column in list(sized.items())[:1]:
        with in_head(head):
            size = Batch(column).size
    parts = {}
    for head, column in columns.items():
        with in_head(head):
            parts[head] = Batch(_repeat(column, size) if head in repeated else column, targets[head], inputs)
        if parts[head].size != size:
            raise InputError(
                f"prediction[{next(iter(sized))!r}] has {size:,} rows, but prediction[{head!r}] has "
                f"{parts[head].size:,}. Each needs one per sample, along its first axis."
            )
    return Batch.of_heads(parts, repeated)


def rows_of(batch: Batch, name: str) -> list[dict[str, Any]] | None:
    """Each sample's predictions or targets as a mapping by head; None if no head has any."""
    columns = {head: listed(part.columns[name]) for head, part in batch.heads.items() if name in part.columns}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] or None


def argument_of(head: str, argument: str) -> str:
    """What an error calls an argument of one head."""
    return f"{argument}[{head!r}]" if argument in ("prediction", "target") else argument


@contextmanager
def in_head(head: str) -> Iterator[None]:
    """Errors name the head."""
    try:
        yield
    except RowError as error:
        raise RowError(argument_of(head, error.argument), error.row, error.problem, error.remedy) from None
    except InputError as error:
        raise InputError(f"For {head!r}: {error}") from None


def _is_single(value: Any) -> bool:
    return isinstance(value, Real) or getattr(value, "ndim", None) == 0


def _repeat(value: Any, size: int) -> Any:
    """The value for each row, on its own device."""
    array = as_array(adopt(value if is_array(value) else np.array(value), "prediction"), "prediction")
    return namespace(array).tile(array.reshape(1), (size,))

"""How a job's rows are cut into batches. That depends on the data and the batch size alone, never on the workers."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from samescore._arrays import adopt, take
from samescore._engine.scorer import Scorer
from samescore._loop.plan import Plan
from samescore._models.prompts import plain_inputs
from samescore._models.python.plain import plain
from samescore._models.requests import ModelInput
from samescore._store.batch_cache import BatchCache
from samescore._suite.work import Pair, joined


def model_batches(pair: Pair, asked: ModelInput) -> Sequence[list[int]]:
    """By length, so that little is padded; or by text, so that a batch's prompts share their start.

    Each repeat has the same batches, so that asking for more leaves the earlier ones as they are.
    """
    count = pair.dataset.repeats.count if pair.dataset.repeats else 1
    once = asked if count == 1 else asked.take(range(asked.size // count))
    if pair.dataset.batch_by_text and (once.prompts or once.contexts):
        order = np.array(sorted(range(once.size), key=plain_inputs(once).__getitem__))
        plan = dataclasses.replace(Plan.of(once.size, batch_size=pair.batch_size), order=order)
    else:
        plan = Plan.of(once.size, batch_size=pair.batch_size, lengths=once.lengths())
    return [[row + repeat * once.size for row in batch] for repeat in range(count) for batch in plan]


def scorer_batch_size(scorer: Scorer, pair: Pair) -> int:
    own = getattr(scorer, "batch_size", None)
    return own if isinstance(own, int) and pair.spec else pair.batch_size


@dataclasses.dataclass(frozen=True)
class MetricInput:
    """All of a pair's samples as one kind of metric reads them, from which workers get their batches."""

    prediction: Any
    target: Any
    inputs: dict[str, Any]

    @classmethod
    def of(cls, records: BatchCache, pair: Pair, reading: Hashable) -> "MetricInput":
        batches = list(pair.graded(records))

        def whole(parts: Sequence[Any]) -> Any:
            return None if parts[0] is None else adopt(joined(parts), "a column")

        prediction, target = zip(*(each.columns[reading] for each in batches), strict=True)
        inputs = {name: whole([each.inputs[name] for each in batches]) for name in batches[0].inputs}
        return cls(whole(prediction), whole(target), inputs)

    @property
    def size(self) -> int:
        return len(self.prediction)

    def by_length(self, batch_size: int, *, shared: bool) -> Plan:
        """Of the predicted texts; or with `shared`, of the source or reference, so all systems get equal batches."""
        lengths = None
        if isinstance(self.prediction[0], str):
            columns = [self.inputs.get("source"), self.target] if shared else []
            texts = next((each for each in columns if each is not None), self.prediction)
            lengths = [len(str(text[0] if isinstance(text, list) else text)) for text in texts]
        return Plan.of(self.size, batch_size=batch_size, lengths=lengths)

    def take(self, rows: Sequence[int]) -> dict[str, Any]:
        def part(column: Any) -> Any:
            return None if column is None else plain(take(column, np.array(rows)), "a column")

        inputs = {name: part(column) for name, column in self.inputs.items()}
        return {"prediction": part(self.prediction), "target": part(self.target), "inputs": inputs}

"""Plots and per-sample columns for a classifier, beyond the metrics that were asked for.

Predictions are read by the metrics' own code, under the options that the user gave. What those leave open, such as
a threshold or whether scores are logits, is not guessed: the plot or column that needs it is left out.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from samescore._engine.batch import Batch
from samescore._errors import InputError
from samescore._loop.evaluator import Evaluator
from samescore._report import document
from samescore._store.writing import TableBuffer
from samescore.metrics._classification.agreement import Confusion
from samescore.metrics._classification.ranking import Auroc, Ranked, sweep
from samescore.metrics._rowwise import ScoreType
from samescore.metrics._uncertainty.calibration import Ece, Reliability

_LARGEST_MATRIX = 24
_MOST_CONFUSIONS = 12
_MOST_CURVES = 6
_POINTS = 200
#: ROC curves are computed for as many classes at a time as have this many scores together.
_SCORES_PER_PASS = 4_000_000


class Classification:
    """`options` has those of each classification metric. `scores` is what the model is known to give."""

    def __init__(self, options: Sequence[Mapping[str, Any]], scores: ScoreType | None) -> None:
        def stated(name: str, default: Any = None) -> Any:
            return next((each[name] for each in options if each.get(name, default) != default), default)

        shared = {"classes": stated("classes"), "ignore_index": stated("ignore_index")}
        shared["positive"] = stated("positive", 1)
        self._scores = stated("scores") or scores
        self._confusion = Confusion(threshold=stated("threshold"), **shared)
        asked = next((each for each in options if "bins" in each), None)
        self._ece = Ece(**asked) if asked else Ece(scores=self._scores, **shared)
        #: These two are dropped at the first batch that they refuse, and so are the ranked scores.
        self._evaluators = {
            each.name: Evaluator([each], keep_samples=False) for each in (self._confusion, self._ece)
        }
        self._ranked: TableBuffer | None = TableBuffer()
        self._flags: list[np.ndarray] = []
        self._weights: list[np.ndarray] = []
        self._is_binary = False

    def add(self, prediction: Any, target: Any, weight: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the batch's columns: the labels `predicted` and `expected`, whether they agree (`correct`), and
        the `confidence` in the predicted class, or else in the positive one."""
        batch = Batch(prediction, target, inputs)
        self._is_binary = bool(batch.array("prediction").ndim == 1 and self._ece.scores)
        for name, evaluator in list(self._evaluators.items()):
            try:
                evaluator.add(prediction, target, weight=weight, inputs=inputs)
            except InputError:
                del self._evaluators[name]
        try:
            self._rank(batch, weight)
        except InputError:
            self._ranked = None
        columns: dict[str, Any] = {}
        for columns_of in (self._labels, self._confidence):
            with contextlib.suppress(InputError):
                columns |= columns_of(batch)
        return columns

    def plots(self) -> document.Plots:
        return document.Plots(self._matrix(), self._roc(), self._reliability())

    def outranked(self) -> np.ndarray | None:
        """For two classes: the share of the other class that is ranked on the wrong side of each sample."""
        if self._width != 1:
            return None
        ((scores, flags),) = self._problems([0])
        if not ((flags == 0).any() and (flags == 1).any()):
            return None
        shares = np.full(len(scores), np.nan)
        for flag in (0, 1):
            others, own = np.sort(scores[flags == 1 - flag]), scores[flags == flag]
            below = (others.searchsorted(own, "left") + others.searchsorted(own, "right")) / (2 * len(others))
            shares[flags == flag] = 1 - below if flag else below
        return shares

    def _labels(self, batch: Batch) -> dict[str, Any]:
        reading = self._confusion._reading(self._confusion.threshold)
        predicted, target, counted = reading(batch)
        counted = np.ones(len(target), bool) if counted is None else counted
        columns: dict[str, Any] = {}
        for title, labels in {"predicted": predicted, "expected": target}.items():
            names = reading.names(labels.astype(np.int64) if labels.dtype == bool else labels)
            columns[title] = [
                name if kept else None for name, kept in zip(names, counted.tolist(), strict=True)
            ]
        return columns | {"correct": np.where(counted, predicted == target, np.nan)}

    def _confidence(self, batch: Batch) -> dict[str, Any]:
        if self._ece.scores is None:
            return {}
        measured = Reliability(self._ece._reading(binary=True), self._ece._scale(), 1).measure(batch)
        counted = measured["counts"]._columns["values"][:, 0, 0]
        confidence = np.where(counted, measured["confidence"]._columns["values"][:, 0], np.nan)
        if self._is_binary and self._confusion.threshold is not None:
            positive = batch.array("prediction").astype(np.float64) >= self._confusion.threshold
            confidence = np.where(positive, confidence, 1 - confidence)
        return {"confidence": confidence}

    def _details(self, name: str) -> tuple[Any, Mapping[str, Any]]:
        result = self._evaluators[name].compute(local=True) if name in self._evaluators else None
        return (result[name], result.details.get(name, {})) if result else (None, {})

    def _matrix(self) -> document.Matrix | None:
        if not (details := self._details("confusion")[1]):
            return None
        names = [str(name) for name in details["classes"]]
        cells = list(zip(details["rows"], details["columns"], details["counts"], strict=True))
        if len(names) > _LARGEST_MATRIX:
            mistakes = (cell for cell in cells if cell[0] != cell[1])
            cells = sorted(mistakes, key=lambda cell: -cell[2])[:_MOST_CONFUSIONS]
        return document.Matrix(
            names if len(names) <= _LARGEST_MATRIX else [],
            [(names[row], names[column], count) for row, column, count in cells],
        )

    def _reliability(self) -> document.Reliability | None:
        ece, curve = self._details("ece")
        if not curve:
            return None
        bins = zip(curve["confidence"], curve["accuracy"], curve["count"], strict=True)
        return document.Reliability(ece, self._is_binary, [each for each in bins if each[2]])

    def _rank(self, batch: Batch, weight: Any) -> None:
        prediction = batch.array("prediction")
        if self._ranked is None or prediction.dtype.kind != "f":
            raise InputError("Labels have no ranking.")
        # The difference of two columns ranks them rightly, be they logits or probabilities.
        scores = self._scores or ("logits" if prediction.shape[1:] == (2,) else None)
        rows = Ranked(self._confusion._reading(binary=True), scores).measure(batch)["ranked"]._columns
        if self._ranked.size and rows["score"][0].size != self._width:
            raise InputError("The samples have different classes.")
        self._ranked.add({"score": rows["score"]})
        self._flags.append(rows["target"])
        if weight is not None:
            self._weights.append(np.asarray(weight, np.float64))

    @property
    def _width(self) -> int:
        """How many one-against-the-rest problems there are: one for two classes, and none without scores."""
        return 0 if self._ranked is None else getattr(self._ranked.types["score"], "list_size", 1)

    def _problems(self, classes: Sequence[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each class, all samples' scores and flags: 1 for that class, 0 for another, -1 to be ignored."""
        assert self._ranked is not None
        target, width = np.concatenate(self._flags), self._width
        step = max(1, _SCORES_PER_PASS // len(target))
        for start in range(0, len(classes), step):
            chosen = classes[start : start + step]
            blocks = (block["score"].combine_chunks() for block in self._ranked)
            flat = ((each.flatten() if width > 1 else each).to_numpy(zero_copy_only=False) for each in blocks)
            scores = np.concatenate([each.reshape(-1, width)[:, chosen] for each in flat])
            for column, label in zip(scores.T, chosen, strict=True):
                yield column, target if width == 1 else np.where(target < 0, np.int8(-1), target == label)

    def _roc(self) -> document.Roc | None:
        """One curve for two classes. Else the classes with the least area, each against the rest."""
        if not (width := self._width):
            return None
        weight = np.concatenate(self._weights) if self._weights else None
        names = (
            self._confusion._reading().names(np.arange(width)) if width > 1 else [self._confusion.positive]
        )
        areas = [Auroc()._area(sweep(*problem, weight)) for problem in self._problems(range(width))]
        ranked = sorted(
            (label for label in range(width) if not np.isnan(areas[label])), key=areas.__getitem__
        )
        worst = ranked[:_MOST_CURVES]
        curves = [
            document.Curve(str(names[label]), areas[label], roc_points(*problem, weight))
            for label, problem in zip(worst, self._problems(worst), strict=True)
        ]
        return document.Roc(len(ranked), curves) if curves else None


def roc_points(scores: np.ndarray, flags: np.ndarray, weight: np.ndarray | None) -> list[Any]:
    """(False, true) positive rates as a threshold falls, thinned evenly along the curve. A flag of -1 is ignored.

    >>> roc_points(np.array([0.1, 0.4, 0.4, 0.8]), np.array([0, 0, 1, 1]), None)
    [[0.0, 0.0], [0.0, 0.5], [0.5, 1.0], [1.0, 1.0]]
    """
    counted = np.flatnonzero(flags >= 0)
    order = counted[np.argsort(scores[counted], kind="stable")[::-1]]
    ends = np.append(scores[order][1:] != scores[order][:-1], True)
    shares = 1.0 if weight is None else weight[order]
    counts = np.stack([np.append(0, np.cumsum((flags[order] == flag) * shares)[ends]) for flag in (0, 1)], 1)
    points = counts / counts[-1]
    # Both ends of a long step stay, so that a tie remains one straight line.
    passed = points.sum(1).searchsorted(np.linspace(0, 2, _POINTS))
    kept = np.unique(np.clip([passed - 1, passed], 0, len(points) - 1))
    return points[kept].round(4).tolist()  # type: ignore[no-any-return]

"""What a classifier's predictions show beyond the metrics that were asked for.

They are read by the metrics' own code, under the options that the user gave. What those leave open, such as a
threshold or whether scores are logits, is not guessed: the plot or column that needs it is left out.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from samescore._engine.batch import Batch
from samescore._engine.metric import Metric
from samescore._errors import InputError
from samescore._report.predictions import Predictions
from samescore.metrics._classification.agreement import Confusion
from samescore.metrics._classification.labels import Classifier
from samescore.metrics._classification.ranking import Auroc, Ranked, sweep
from samescore.metrics._uncertainty.calibration import Ece, Reliability

_LARGEST_MATRIX = 24
_MOST_CONFUSIONS = 12
_MOST_CURVES = 6
_POINTS = 200


class Classification:
    def __init__(self, predictions: Predictions, metrics: Sequence[Metric]) -> None:
        def stated(option: str, default: Any = None) -> Any:
            given = (getattr(each, option, default) for each in metrics if isinstance(each, Classifier))
            return next((value for value in given if value != default), default)

        self._given = predictions
        self._batch = Batch(predictions.prediction, predictions.target, predictions.inputs)
        self._scores = stated("scores") or predictions.scores
        shared = {name: stated(name) for name in ("classes", "ignore_index")} | {
            "positive": stated("positive", 1)
        }
        self._confusion = Confusion(threshold=stated("threshold"), **shared)
        asked = (each for each in metrics if isinstance(each, Ece))
        self._ece = next(asked, Ece(scores=self._scores, **shared))

    @staticmethod
    def applies(predictions: Predictions, metrics: Sequence[Metric]) -> bool:
        """Whether each sample has one class."""
        classifiers = [each for each in metrics if isinstance(each, Classifier)]
        if not classifiers or any(each.multilabel for each in classifiers):
            return False
        return bool(Batch(predictions.target).array("prediction").ndim == 1)

    def plots(self) -> dict[str, Any]:
        plots = {}
        for name, plot in {
            "confusion": self._matrix,
            "roc": self._roc,
            "reliability": self._reliability,
        }.items():
            with contextlib.suppress(InputError):
                plots[name] = plot()
        return plots

    def columns(self) -> dict[str, Any]:
        """`predicted`, `expected` and `correct`; `confidence` in the predicted class, or else in the positive one;
        and for two classes `outranked`, the share of the other class that is ranked on the wrong side of the sample.
        """
        columns: dict[str, Any] = {}
        for add in (self._add_labels, self._add_confidence, self._add_outranked):
            with contextlib.suppress(InputError):
                add(columns)
        return columns

    def _add_labels(self, columns: dict[str, Any]) -> None:
        reading = self._confusion._reading(self._confusion.threshold)
        predicted, target, counted = reading(self._batch)
        counted = np.ones(len(target), bool) if counted is None else counted
        for name, labels in {"predicted": predicted, "expected": target}.items():
            names = reading.names(labels.astype(np.int64) if labels.dtype == bool else labels)
            columns[name] = [
                each if kept else None for each, kept in zip(names, counted.tolist(), strict=True)
            ]
        columns["correct"] = np.where(counted, predicted == target, np.nan)

    def _add_confidence(self, columns: dict[str, Any]) -> None:
        if self._ece.scores is None:
            return
        reading = self._ece._reading(binary=True)
        measured = Reliability(reading, self._ece._scale(), 1).measure(self._batch)
        counted = measured["counts"]._columns["values"][:, 0, 0]
        confidence = np.where(counted, measured["confidence"]._columns["values"][:, 0], np.nan)
        if self._is_binary and self._confusion.threshold is not None:
            positive = self._batch.array("prediction").astype(np.float64) >= self._confusion.threshold
            confidence = np.where(positive, confidence, 1 - confidence)
        columns["confidence"] = confidence

    def _add_outranked(self, columns: dict[str, Any]) -> None:
        scores, flags = self._ranked()
        if scores.ndim > 1 or not ((flags == 0).any() and (flags == 1).any()):
            return
        columns["outranked"] = shares = np.full(len(scores), np.nan)
        for flag in (0, 1):
            others, own = np.sort(scores[flags == 1 - flag]), scores[flags == flag]
            below = (others.searchsorted(own, "left") + others.searchsorted(own, "right")) / (2 * len(others))
            shares[flags == flag] = 1 - below if flag else below

    @property
    def _is_binary(self) -> bool:
        return bool(self._batch.array("prediction").ndim == 1 and self._ece.scores)

    def _details(self, metric: Classifier) -> tuple[Any, dict[str, Any]]:
        given = self._given
        result = metric(given.prediction, given.target, weight=given.weight, inputs=given.inputs)
        if not result.details.get(metric.name):
            raise InputError("No sample counts.")
        return result[metric.name], result.details[metric.name]

    def _matrix(self) -> dict[str, Any]:
        """Cells are (target, prediction, count). Of a large matrix, only the commonest mistakes are kept."""
        _, details = self._details(self._confusion)
        names = [str(name) for name in details["classes"]]
        cells = list(zip(details["rows"], details["columns"], details["counts"], strict=True))
        if len(names) > _LARGEST_MATRIX:
            mistakes = (cell for cell in cells if cell[0] != cell[1])
            cells = sorted(mistakes, key=lambda cell: -cell[2])[:_MOST_CONFUSIONS]
        return {
            "classes": names if len(names) <= _LARGEST_MATRIX else [],
            "cells": [[names[row], names[column], count] for row, column, count in cells],
        }

    def _ranked(self) -> tuple[np.ndarray, np.ndarray]:
        prediction = self._batch.array("prediction")
        if prediction.dtype.kind != "f":
            raise InputError("Labels have no ranking.")
        # The difference of two columns ranks them rightly, be they logits or probabilities.
        scores = self._scores or ("logits" if prediction.shape[1:] == (2,) else None)
        rows = Ranked(self._confusion._reading(binary=True), scores).measure(self._batch)["ranked"]
        return rows._columns["score"], rows._columns["target"]

    def _roc(self) -> dict[str, Any]:
        """One curve for two classes. Else the classes with the least area, each against the rest."""
        scores, target = self._ranked()
        weight = None if self._given.weight is None else np.asarray(self._given.weight, np.float64)
        names = [self._confusion.positive]
        if scores.ndim > 1:
            names = self._confusion._reading().names(np.arange(scores.shape[1]))

        def problem(place: int) -> tuple[np.ndarray, np.ndarray]:
            if scores.ndim == 1:
                return scores, target
            return scores[:, place], np.where(target < 0, np.int8(-1), target == place)

        areas = [Auroc()._area(sweep(*problem(place), weight)) for place in range(len(names))]
        ranked = sorted((area, place) for place, area in enumerate(areas) if not np.isnan(area))
        if not ranked:
            raise InputError("A curve needs both positive and negative targets.")
        curves = [
            {"label": str(names[place]), "area": area, "points": roc_points(*problem(place), weight)}
            for area, place in ranked[:_MOST_CURVES]
        ]
        return {"classes": len(ranked), "curves": curves}

    def _reliability(self) -> dict[str, Any]:
        """Bins are (mean confidence, share correct, count). For a binary score, the share is that of positives."""
        ece, curve = self._details(self._ece)
        bins = zip(curve["confidence"], curve["accuracy"], curve["count"], strict=True)
        return {"ece": ece, "binary": self._is_binary, "bins": [list(each) for each in bins if each[2]]}


def roc_points(scores: np.ndarray, flags: np.ndarray, weight: np.ndarray | None) -> list[list[float]]:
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

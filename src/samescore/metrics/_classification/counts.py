"""The counts behind precision, recall, F1, MCC, kappa and the confusion matrix."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from samescore._arrays import cast, namespace
from samescore._engine.batch import Batch
from samescore._engine.batch_buffer import Screen, Screened
from samescore._engine.metric import Measurement
from samescore._results.resampling import Groups, rows_of
from samescore._stats.statistics import Statistic, Sum, Tally
from samescore.metrics._classification.labels import Label, Reading
from samescore.metrics._classification.tokens import per_token

_NO_LABELS = np.empty(0, np.int64)


class Margins(NamedTuple):
    """For each class that occurs: its hits, how often it was predicted, and how often it was the target."""

    classes: list[Label]
    hits: np.ndarray
    predicted: np.ndarray
    support: np.ndarray


@dataclass(frozen=True)
class LabelMeasurement(Measurement):
    reading: Reading

    @property
    def needs_float64(self) -> bool:  # type: ignore[override]
        return self.reading.threshold is not None


@dataclass(frozen=True)
class ClassCounts(LabelMeasurement, Screened):
    """The diagonal and the margins of the confusion matrix: memory for C classes, not for C squared."""

    @property
    def screen(self) -> Screen:
        return self.reading.accepts

    def without_tokens(self) -> dict[str, Statistic]:
        return {"targets": Tally(_NO_LABELS, _NO_LABELS), "predictions": Tally(_NO_LABELS)}

    @per_token
    def measure(self, batch: Batch) -> dict[str, Statistic]:
        predicted, target, counted = batch.read(self.reading)
        if self.reading.multilabel:
            return {"margins": Sum(namespace(target).stack([predicted & target, predicted, target], 1))}
        # On small batches, checking these again would take a fifth of the time.
        if counted is None and target.ndim == 1:
            targets, predictions = {"key 0": target, "key 1": predicted == target}, {"key 0": predicted}
            return {"targets": Tally._of(targets), "predictions": Tally._of(predictions)}
        return {
            "targets": Tally(target, predicted == target, where=counted),
            "predictions": Tally(predicted, where=counted),
        }

    def margins(self, totals: Mapping[str, Any]) -> Margins:
        if self.reading.multilabel:
            margins = totals["margins"].sum
            labels = np.flatnonzero(margins.any(axis=0))
            return Margins(self.reading.names(labels), *margins[:, labels])
        (targets, right), target_counts = totals["targets"]._read()
        (predictions,), prediction_counts = totals["predictions"]._read()
        labels = np.union1d(targets, predictions)
        hits, predicted, support = np.zeros((3, len(labels)), target_counts.dtype)
        hits[np.searchsorted(labels, targets[right == 1])] = target_counts[right == 1]
        predicted[np.searchsorted(labels, predictions)] = prediction_counts
        np.add.at(support, np.searchsorted(labels, targets), target_counts)
        return Margins(self.reading.names(labels), hits, predicted, support)

    def recounter(self, statistics: Mapping[str, Statistic]) -> Callable[[np.ndarray], Margins]:
        """For single labels: from multiplicities to margins with a row for each resample. A class that one lacks
        has zeros there."""
        (targets, right), owners = rows_of(statistics["targets"])
        (predictions,), _ = rows_of(statistics["predictions"])
        labels, numbers = np.unique(np.concatenate([targets, predictions]), return_inverse=True)
        (actual, guessed), hit = np.split(numbers, 2), right == 1
        hits, alarms, misses = (
            Groups(side[rows], owners[rows], len(labels))
            for side, rows in [(actual, hit), (guessed, ~hit), (actual, ~hit)]
        )
        classes = self.reading.names(labels)

        def recount(times: np.ndarray) -> Margins:
            found = hits(times)
            return Margins(classes, found, found + alarms(times), found + misses(times))

        return recount


@dataclass(frozen=True)
class Pairs(LabelMeasurement, Screened):
    """The cells of the confusion matrix that are not empty. A multilabel task has a 2 x 2 matrix per label."""

    @property
    def screen(self) -> Screen:
        return self.reading.accepts

    def without_tokens(self) -> dict[str, Statistic]:
        return {"pairs": Tally(_NO_LABELS, _NO_LABELS)}

    @per_token
    def measure(self, batch: Batch) -> dict[str, Statistic]:
        predicted, target, counted = batch.read(self.reading)
        if not self.reading.multilabel:
            return {"pairs": Tally(target, predicted, where=counted)}
        neither = ~target & ~predicted if counted is None else ~target & ~predicted & counted
        cells = [neither, ~target & predicted, target & ~predicted, target & predicted]
        return {"cells": Sum(namespace(target).stack(cells, -1))}

    def cells(self, totals: Mapping[str, Any]) -> tuple[list[Label], np.ndarray, np.ndarray, np.ndarray]:
        """The classes, and for each cell its row (the target), its column (the prediction) and its count."""
        (targets, predictions), counts = totals["pairs"]._read()
        classes = self.reading.classes
        labels = np.union1d(targets, predictions) if classes is None else np.arange(len(classes))
        rows, columns = np.searchsorted(labels, targets), np.searchsorted(labels, predictions)
        return self.reading.names(labels), rows, columns, counts


@dataclass(frozen=True)
class SampleRatios(LabelMeasurement):
    """The precision, recall and F1 of each sample's own set of labels; 0 where there is nothing to divide by."""

    needs_float64 = True

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        predicted, target, _ = batch.read(self.reading)
        hits, guesses, truths = (
            cast(flags.sum(1), "float64") for flags in (predicted & target, predicted, target)
        )
        return {
            "precision": Sum(hits / guesses.clip(1)),
            "recall": Sum(hits / truths.clip(1)),
            "f1": Sum(2 * hits / (guesses + truths).clip(1)),
        }

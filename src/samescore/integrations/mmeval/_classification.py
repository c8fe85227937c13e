"""Accuracy, precision, recall, F1 and average precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from samescore import metrics
from samescore._engine.batch import Batch
from samescore._engine.metric import Metric
from samescore._errors import InputError, RowError
from samescore.integrations.mmeval._adapter import Adapter, Results, host, several
from samescore.integrations.mmeval._labels import Margins, TopK, label_table, labels_or_scores
from samescore.integrations.mmeval._measured import Columns, Translation

Item = Literal["precision", "recall", "f1-score", "support"]
Average = Literal["macro", "micro"]
Thresholds = float | Sequence[float | None] | None

_ITEMS: tuple[Item, ...] = ("precision", "recall", "f1-score")


@dataclass(eq=False)
class _Labelled(Adapter):
    def add(self, predictions: Any, labels: Any) -> None:
        self._add(predictions=predictions, labels=labels)


@dataclass(eq=False)
class Accuracy(_Labelled):
    """Top-k accuracy from 0 to 1. The target's score must also be above `thrs`, so logits need `thrs=None`."""

    topk: int | Sequence[int] = (1,)
    thrs: Thresholds = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.topk, self.thrs = several(self.topk), several(self.thrs)

    @property
    def maxk(self) -> int:
        return int(max(several(self.topk)))

    def _metrics(self) -> dict[str, Metric]:
        if min(several(self.topk), default=0) < 1:
            raise InputError(f"Accuracy: topk is {self.topk}, but each k must be at least 1.")
        return {
            "labels": metrics.Accuracy(),
            "scores": TopK(ks=several(self.topk), floors=several(self.thrs)),
        }

    def _translate(self, *columns: Any) -> Translation:
        prediction = labels_or_scores(columns[0])
        return Translation({"labels" if prediction.ndim == 1 else "scores": Columns(prediction, columns[1])})

    def _report(self, results: Results) -> dict[str, float]:
        if "labels" in results:
            return {"top1": results["labels"]["accuracy"]}
        return {
            f"top{k}{suffix}": share
            for k, shares in zip(several(self.topk), results["scores"]["top_k"].tolist(), strict=True)
            for suffix, share in zip(_suffixes(self.thrs), shares, strict=True)
        }


@dataclass(eq=False)
class F1Score(_Labelled):
    """F1 from 0 to 1 over some of the classes. A sample is a label, or an array of labels."""

    num_classes: int
    mode: Average | Sequence[Average] = "micro"
    cared_classes: Sequence[int] = ()
    ignored_classes: Sequence[int] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        every = set(range(self.num_classes))
        if (self.cared_classes and self.ignored_classes) or {
            *self.cared_classes,
            *self.ignored_classes,
        } - every:
            raise InputError(
                f"F1Score takes cared_classes or ignored_classes, not both, each from 0 to {self.num_classes - 1}."
            )
        self.cared_labels = sorted(self.cared_classes or every - set(self.ignored_classes))

    def _metrics(self) -> dict[str, Metric]:
        return {"labels": Margins(num_classes=self.num_classes, strays=True)}

    def _translate(self, *columns: Any) -> Translation:
        found, wanted = ([host([each], "A sample").ravel() for each in column] for column in columns)
        for row, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
            if len(ours) != len(theirs):
                raise RowError(
                    "predictions", row, f"has {len(ours):,} labels, but its target has {len(theirs):,}."
                )
        pair = Columns(labels_or_scores(np.concatenate(found)), np.concatenate(wanted))
        return Translation({"labels": pair}, [len(each) for each in found])

    def _report(self, results: Results) -> dict[str, float]:
        margins = results["labels"]["margins"][:, self.cared_labels]
        modes = [mode for mode in ("macro", "micro") if mode in several(self.mode)]
        return {f"{mode}_f1": float(_ratios(margins, mode)["f1-score"]) for mode in modes}


@dataclass(eq=False)
class SingleLabelPrecisionRecallF1score(_Labelled):
    """Precision, recall and F1 from 0 to 100, of labels or of class scores whose best is above `thrs`."""

    num_classes: int | None = None
    thrs: Thresholds = None
    items: Sequence[Item] = _ITEMS
    average: Average | None = "macro"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.thrs = several(self.thrs)

    def _metrics(self) -> dict[str, Metric]:
        floors = zip(_suffixes(self.thrs), several(self.thrs), strict=True)
        scored = {
            f"scores{suffix}": Margins(num_classes=self.num_classes, floor=thr) for suffix, thr in floors
        }
        return {"labels": Margins(num_classes=self.num_classes), **scored}

    def _translate(self, *columns: Any) -> Translation:
        prediction = labels_or_scores(columns[0])
        used = [label for label in self._metric_sets() if (label == "labels") == (prediction.ndim == 1)]
        return Translation(dict.fromkeys(used, Columns(prediction, columns[1])))

    def _report(self, results: Results) -> dict[str, Any]:
        report: dict[str, Any] = {}
        for label, result in results.items():
            suffix = "" if label == "labels" else label.removeprefix("scores")
            report |= _percentages(result["margins"], self.items, self.average, suffix)
        return report


@dataclass(eq=False)
class _MultiLabel(_Labelled):
    def __post_init__(self) -> None:
        super().__post_init__()
        #: True if each sample has a value for every class, False if it lists its classes, None to tell by its form.
        self.pred_is_onehot: bool | None = None
        self.label_is_onehot: bool | None = None


@dataclass(eq=False)
class MultiLabelPrecisionRecallF1score(_MultiLabel):
    """Precision, recall and F1 from 0 to 100, of the classes that score at least `thr`, or else of the `topk` best."""

    num_classes: int
    thr: float | None = None
    topk: int | None = None
    items: Sequence[Item] = _ITEMS
    average: Average | None = "macro"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.thr is None and self.topk is None:
            self.thr = 0.5
        if self.topk is not None and not 1 <= self.topk <= self.num_classes:
            raise InputError(f"{self.name}: topk is {self.topk}, but it must be from 1 to num_classes.")

    def _metrics(self) -> dict[str, Metric]:
        return {"sets": Margins(multilabel=True)}

    def _translate(self, *columns: Any) -> Translation:
        scores = label_table(columns[0], "predictions", self.num_classes, self.pred_is_onehot)
        target = label_table(columns[1], "labels", self.num_classes, self.label_is_onehot)
        Batch(scores).refuse_nan("predictions", scores)
        if self.thr is not None:
            chosen = scores >= self.thr
        else:
            chosen, order = np.zeros(scores.shape, bool), np.argsort(-1.0 * scores, kind="stable")
            np.put_along_axis(chosen, order[:, : self.topk], True, 1)
        return Translation({"sets": Columns(chosen, target)})

    def _report(self, results: Results) -> dict[str, Any]:
        suffix = f"_top{self.topk}" if self.thr is None else "" if self.thr == 0.5 else f"_thr-{self.thr:.2f}"
        return _percentages(results["sets"]["margins"], self.items, self.average, suffix)


class PrecisionRecallF1score:
    """Makes the single-label or the multi-label class, as `task` says."""

    def __new__(
        cls,
        task: str = "singlelabel",
        num_classes: Any = None,
        thrs: Any = None,
        topk: int | None = None,
        items: Sequence[Item] = _ITEMS,
        average: Average | None = "macro",
        **kwargs: Any,
    ) -> Any:
        if task == "singlelabel":
            return SingleLabelPrecisionRecallF1score(num_classes, thrs, items, average, **kwargs)
        if task == "multilabel":
            return MultiLabelPrecisionRecallF1score(num_classes, thrs, topk, items, average, **kwargs)
        raise InputError(f'task is {task!r}, but it must be "singlelabel" or "multilabel".')


@dataclass(eq=False)
class AveragePrecision(_MultiLabel):
    """Each class's average precision from 0 to 100, or their mean, in which a class without targets counts as 0."""

    average: Literal["macro"] | None = "macro"

    def add(self, preds: Any, labels: Any) -> None:
        self._add(preds=preds, labels=labels)

    def _metrics(self) -> dict[str, Metric]:
        return {"sets": metrics.AveragePrecision(multilabel=True)}

    def _translate(self, *columns: Any) -> Translation:
        scores = host(columns[0], "preds")
        if scores.ndim != 2:
            raise InputError(f"preds has the shape {scores.shape}, but class scores (N, C) are needed.")
        target = label_table(columns[1], "labels", scores.shape[1], self.label_is_onehot)
        return Translation({"sets": Columns(scores, target)})

    def _report(self, results: Results) -> dict[str, Any]:
        areas = 100 * np.nan_to_num(results["sets"].details["average_precision"]["per_class"])
        return {"mAP": _rounded(areas.mean())} if self.average else {"AP_classwise": _rounded(areas)}


def _suffixes(thresholds: Thresholds) -> list[str]:
    suffixes = ["_no-thr" if each is None else f"_thr-{each:.2f}" for each in several(thresholds)]
    return suffixes if suffixes[1:] else [""]


def _ratios(margins: np.ndarray, average: str | None) -> dict[str, Any]:
    """A macro average is over all classes, and a ratio without a denominator counts as 0."""
    hits, predicted, support = margins.sum(1) if average == "micro" else margins
    pairs = {
        "precision": (hits, predicted),
        "recall": (hits, support),
        "f1-score": (2 * hits, predicted + support),
    }
    ratios = {item: above / np.maximum(below, 1) for item, (above, below) in pairs.items()}
    return {item: ratio.mean() if average else ratio for item, ratio in ratios.items()}


def _percentages(
    margins: np.ndarray, items: Sequence[Item], average: str | None, suffix: str
) -> dict[str, Any]:
    values = {item: 100 * ratio for item, ratio in _ratios(margins, average).items()}
    values["support"] = margins[2].sum() if average else margins[2]
    suffix += {"macro": "", "micro": "_micro", None: "_classwise"}[average]
    return {item + suffix: _rounded(value) for item, value in values.items() if item in items}


def _rounded(values: Any) -> Any:
    return [round(each, 4) for each in values.tolist()] if values.ndim else round(values.item(), 4)

"""Text recognition and text detection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from samescore import metrics
from samescore._arrays import listed
from samescore._engine.metric import Metric
from samescore.integrations.mmeval._adapter import Adapter, Results, host, several
from samescore.integrations.mmeval._measured import Columns, Translation

Mode = Literal["exact", "ignore_case", "ignore_case_symbol"]

_SYMBOLS = "[^A-Za-z0-9\u4e00-\u9fa5]"


@dataclass(eq=False)
class WordAccuracy(Adapter):
    """The share of strings that equal their target, from 0 to 1, for each `mode`."""

    mode: Mode | Sequence[Mode] = "ignore_case_symbol"
    invalid_symbol: str = _SYMBOLS

    def _metrics(self) -> dict[str, Metric]:
        modes = {
            "exact": metrics.WordAccuracy(),
            "ignore_case": metrics.WordAccuracy(ignore_case=True),
            "ignore_case_symbol": metrics.WordAccuracy(ignore_case=True, ignore_symbols=self.invalid_symbol),
        }
        return {
            "accuracy" if mode == "exact" else f"{mode}_accuracy": metric
            for mode, metric in modes.items()
            if mode in several(self.mode)
        }


@dataclass(eq=False)
class CharRecallPrecision(Adapter):
    """The recall and precision of characters, from 0 to 1."""

    letter_case: Literal["unchanged", "upper", "lower"] = "unchanged"
    invalid_symbol: str = _SYMBOLS

    def _metrics(self) -> dict[str, Metric]:
        lower = self.letter_case == "lower"
        return {"text": metrics.CharOverlap(ignore_case=lower, ignore_symbols=self.invalid_symbol)}

    def _translate(self, *columns: Any) -> Translation:
        if (
            self.letter_case == "upper"
        ):  # Not the same as lower case, for "ß" and for a custom `invalid_symbol`.
            columns = tuple(
                [text.upper() if isinstance(text, str) else text for text in listed(each)] for each in columns
            )
        return super()._translate(*columns)

    def _report(self, results: Results) -> dict[str, float]:
        return {key: float(np.nan_to_num(results["text"][f"char_{key}"])) for key in ("recall", "precision")}


@dataclass(eq=False)
class HmeanIoU(Adapter):
    """Precision, recall and H-mean of polygons, under each score threshold and under "best"."""

    match_iou_thr: float = 0.5
    ignore_precision_thr: float = 0.5
    #: The arguments of `numpy.arange`.
    pred_score_thrs: Mapping[str, Any] = field(
        default_factory=lambda: {"start": 0.3, "stop": 0.9, "step": 0.1}
    )
    strategy: Literal["vanilla", "max_matching"] = "vanilla"

    def add(  # type: ignore[override]
        self,
        batch_pred_polygons: Any,
        batch_pred_scores: Any,
        batch_gt_polygons: Any,
        batch_gt_ignore_flags: Any,
    ) -> None:
        self._add(
            batch_pred_polygons=batch_pred_polygons,
            batch_pred_scores=batch_pred_scores,
            batch_gt_polygons=batch_gt_polygons,
            batch_gt_ignore_flags=batch_gt_ignore_flags,
        )

    @property
    def _thresholds(self) -> list[float]:
        span = {"start": 0, "step": 1, **self.pred_score_thrs}
        return list(np.arange(span["start"], span["stop"], span["step"]).tolist())

    def _metrics(self) -> dict[str, Metric]:
        hmean = metrics.Hmean(
            iou_threshold=self.match_iou_thr,
            ignore_overlap=self.ignore_precision_thr,
            score_threshold=self._thresholds,
            matching="greedy" if self.strategy == "vanilla" else "optimal",
        )
        return {"polygons": hmean}

    def _translate(self, *columns: Any) -> Translation:
        # MMEval rounds scores to float32, which decides on which side of a threshold a score such as 0.3 falls.
        found = [
            {"polygons": polygons, "scores": host(scores, "A score").astype(np.float32)}
            for polygons, scores in zip(*columns[:2], strict=True)
        ]
        wanted = [
            {"polygons": polygons, "ignore": flags} for polygons, flags in zip(*columns[2:], strict=True)
        ]
        return Translation({"polygons": Columns(found, wanted)})

    def _report(self, results: Results) -> dict[Any, Any]:
        counts, report = results["polygons"].details["hmean"], dict[Any, dict[str, float]]()
        for threshold, matched, predicted, target in zip(
            self._thresholds, counts["matched"], counts["predicted"], counts["target"], strict=True
        ):
            report[threshold] = {  # With ICDAR's conventions for when there is nothing on one side.
                "precision": matched / predicted if predicted else float(not target),
                "recall": matched / target if target else 1.0,
                "hmean": 2 * matched / (predicted + target) if predicted + target else 1.0,
            }
        return report | {"best": max(report.values(), key=lambda scores: scores["hmean"])}

"""The outcome of matching each image, and the precision and recall over all images.

At each IoU threshold and for each range of areas, a detection is a hit, a false alarm, or neither. Its row holds
two integers for each range, `hits` and `alarms`, in which bit `t` stands for threshold `t`. Boxes and masks stay
on the rank that had them.
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from samescore._arrays import kernel
from samescore._engine.dedup import digest
from samescore._engine.metric import Score, undefined
from samescore._stats.samples import Samples
from samescore._stats.statistics import Rows, Statistic
from samescore.metrics._detection._images import Side
from samescore.metrics._detection._pairs import Pairs, numbered

#: As the recall points of `average_precisions`: the whole area under the curve.
WHOLE_CURVE = np.empty(0)


def outcome_rows(
    sides: tuple[Side, Side],
    labels: tuple[np.ndarray, np.ndarray],
    scores: np.ndarray,
    pairs: Pairs,
    hits: np.ndarray,
    alarms: np.ndarray,
    counted: np.ndarray,
    thresholds: int,
) -> dict[str, Statistic]:
    """`hits` and `alarms` are (detections, ranges) in the order of `pairs`. `counted` is (targets, ranges)."""
    found, wanted = sides
    bits = np.uint16 if thresholds <= 16 else np.int64
    columns = {
        "alarms": alarms.astype(bits, copy=False),
        "hits": hits.astype(bits, copy=False),
        "label": labels[0][pairs.detections],
        "rank": pairs.ranks.astype(np.int32),
        "score": scores[pairs.detections],
    }
    lengths = np.bincount(found.owners()[pairs.detections], minlength=len(found.counts))
    ids = found.ids
    if ids is None:
        # A hash of the image's own rows is blind to arrival, and favours neither hits nor false alarms.
        ids = digest(Samples(len(lengths), {"": Rows._of(columns, lengths)})).view(np.int64)
    return {
        "detections": Rows._of(dict(sorted({**columns, "image": np.repeat(ids, lengths)}.items())), lengths),
        "targets": Rows._of({"counted": counted, "label": labels[1]}, wanted.counts),
        "images": image_rows(found),
    }


def image_rows(side: Side) -> Rows:
    """The id of each image that has one."""
    if side.ids is None:
        return Rows._of({"id": np.empty(0, np.int64)}, np.zeros(len(side.counts), np.int64))
    return Rows._of({"id": side.ids}, np.ones(len(side.counts), np.int64))


def with_repeats_noted(scores: dict[str, Score], totals: Mapping[str, Any]) -> dict[str, Score]:
    """An `image_id` that comes twice is most likely a sampler's padding."""
    ids = np.sort(totals["images"]._unordered("id"))
    repeats = ids[1:][ids[1:] == ids[:-1]]
    if not len(repeats):
        return scores
    key, score = next(iter(scores.items()))
    note = (
        f"the image_id of {len(repeats):,} of the images came before (the lowest is {repeats.item(0)!r}), and "
        "they count again. To count each once, pass the ids as ids=."
    )
    return scores | {key: replace(score, notes=[*score.notes, note])}


class Outcomes:
    """All detections by class, each class by falling score, then by image id, then by rank within the image."""

    def __init__(self, totals: Mapping[str, Any], thresholds: int) -> None:
        rows, targets = totals["detections"]._unordered, totals["targets"]._unordered
        self.thresholds = thresholds
        #: Every label that a detection or a target has.
        self.classes, codes, target_codes = numbered(rows("label"), targets("label"))
        #: The number of targets that count, (classes, ranges).
        self.support = np.stack(
            [np.bincount(target_codes[own], minlength=len(self.classes)) for own in targets("counted").T], 1
        )

        # The outcomes themselves decide only between two images that claim one id.
        order = _order_by(-rows("score"), [rows("image"), rows("rank"), *rows("hits").T, *rows("alarms").T])
        narrow = codes.astype(np.min_scalar_type(len(self.classes)))  # These sort by radix.
        order = order[np.argsort(narrow[order], kind="stable")]
        self._ranks = rows("rank")[order]
        self._hits, self._alarms = rows("hits").take(order, 0), rows("alarms").take(order, 0)
        #: The detections of class `c` are those from `starts[c]` to `starts[c + 1]`.
        self.starts = np.append(0, np.cumsum(np.bincount(codes, minlength=len(self.classes))))

    def average_precisions(self, points: np.ndarray) -> np.ndarray:
        """(classes, ranges, thresholds): the mean, over recall points, of the best precision at or past each."""
        averages = np.full((*self.support.shape, self.thresholds), math.nan)
        before = np.empty(np.diff(self.starts).max(initial=0) + 1, np.int64)
        _average_precisions(self._hits, self._alarms, self.starts, self.support, points, before, averages)
        return averages

    def recalls(self, area: int, cap: int, threshold: int | None = None) -> np.ndarray:
        """For each class, the recall of each image's best `cap` detections: at one threshold, or averaged."""
        hits = self._hits[:, area]
        hits, number = (
            (np.bitwise_count(hits), self.thresholds) if threshold is None else (hits >> threshold & 1, 1)
        )
        running = np.append(0, np.cumsum(hits * (self._ranks < cap), dtype=np.int64))
        support = np.where(self.support[:, area], self.support[:, area] * number, math.nan)
        return np.diff(running[self.starts]) / support  # type: ignore[no-any-return]

    def curves(self, area: int) -> dict[str, list[Any]]:
        """Precision and recall after each detection, by class and then by threshold. 0 / 0 is given as 0."""
        curves: dict[str, list[Any]] = {"precision": [], "recall": []}
        shifts = np.arange(self.thresholds)[:, None]
        for (start, stop), support in zip(
            itertools.pairwise(self.starts), self.support[:, area], strict=True
        ):
            hits, alarms = (
                np.cumsum(bits[start:stop, area] >> shifts & 1, 1) for bits in (self._hits, self._alarms)
            )
            curves["precision"].append((hits / np.maximum(hits + alarms, 1)).tolist())
            curves["recall"].append((hits / max(support, 1)).tolist())
        return curves

    def mean(self, per_class: np.ndarray, area: int, lack: str, **more: Any) -> Score:
        """The mean over the classes that have targets in a range of areas. `lack` says why there may be none."""
        support = self.support[:, area]
        details = {
            "classes": self.classes.tolist(),
            "per_class": per_class.tolist(),
            "support": support.tolist(),
        }
        if not support.any():
            return undefined(lack, details | more)
        return Score(math.fsum(per_class[support > 0]) / np.count_nonzero(support), details | more)


def _order_by(first: np.ndarray, others: Iterable[np.ndarray]) -> np.ndarray:
    """Row numbers in lexicographic order. Unlike `lexsort`, it reads a further key only for rows that still tie."""
    order = np.argsort(first)
    places, keys = np.arange(len(order)), first[order]
    for other in others:
        tie = keys[1:] == keys[:-1]
        if not tie.any():
            break
        tied = np.append(tie, False) | np.append(False, tie)
        places, keys = places[tied], np.cumsum(np.append(True, ~tie))[tied]
        values = other[order[places]]
        if ((keys[1:] == keys[:-1]) & (values[1:] != values[:-1])).any():
            keys = keys * len(keys) + np.unique(values, return_inverse=True)[1]
            within = np.argsort(keys)
            order[places], keys = order[places[within]], keys[within]
    return order


@kernel
def _average_precisions(
    hits: np.ndarray,
    alarms: np.ndarray,
    starts: np.ndarray,
    support: np.ndarray,
    points: np.ndarray,
    before: np.ndarray,
    averages: np.ndarray,
) -> None:
    """Precision peaks only at hits, so it is enough to know the false alarms `before` each."""
    for label in range(averages.shape[0]):
        for area in range(averages.shape[1]):
            wanted = support[label, area]
            for threshold in range(averages.shape[2] if wanted else 0):
                found = wrong = 0
                for row in range(starts[label], starts[label + 1]):
                    # Writing for every row, hit or not, avoids a branch.
                    before[np.uint64(found)] = wrong
                    found += hits[np.uint64(row), area] >> threshold & 1
                    wrong += alarms[np.uint64(row), area] >> threshold & 1
                best = total = 0.0
                point = len(points) - 1
                for hit in range(found, -1, -1):
                    # The points past this recall are served by the later hits, and 0 by all of them.
                    while point >= 0 and (points[point] > hit / wanted or not hit):
                        total += best
                        point -= 1
                    if hit:
                        best = max(best, hit / (hit + before[hit - 1]))
                        total += 0.0 if len(points) else best
                averages[label, area, threshold] = total / (len(points) if len(points) else wanted)

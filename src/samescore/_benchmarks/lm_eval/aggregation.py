"""lm-eval's grades of single documents, aggregated as metrics of ours.

An aggregation that is a function of sums is computed from exact sums. Any other is lm-eval's own function, called on
the documents in order, and again on each bootstrap resample of them.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from samescore import metrics
from samescore._engine.metric import Metric, Score
from samescore._stats.statistics import Rows, Statistic, Sum

#: The input through which the metrics get each document's position in `Grades.documents`.
POSITION = "lm-eval grades"


@dataclass(frozen=True)
class Aggregation:
    """How one task aggregates one result key."""

    metric: str
    filter: str
    function: Callable[[list[Any]], Any]
    #: Its name in `SUMMED`, if it is one of those.
    name: str | None
    direction: Literal["higher", "lower", "neither"]


@dataclass
class Grades:
    """What lm-eval's `process_results` gave, for all models. Grades are any Python objects, so they stay here."""

    #: Each document's task, and its grades by result key.
    documents: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    #: By result key, and then by task.
    aggregations: dict[str, dict[str, Aggregation]] = field(default_factory=dict)


class _Sums(NamedTuple):
    """An aggregation in the form of a metric: from the grades to statistics, and from their totals to the score."""

    measure: Callable[[list[Any]], Mapping[str, Statistic]]
    value: Callable[[Mapping[str, Any]], float]


def _of_means(formula: Callable[[Any], Any]) -> _Sums:
    return _Sums(
        lambda grades: {"grade": Sum(np.array(grades, float))}, lambda totals: formula(totals["grade"].mean)
    )


def _of_texts(make: Callable[[], Metric]) -> _Sums:
    """A grade is the references and the output. lm-eval calls sacreBLEU with its defaults, which are ours."""

    def measure(grades: list[Any]) -> Mapping[str, Statistic]:
        outputs = [output if isinstance(output, str) else output[0] for _, output in grades]
        return make().measure(outputs, [references for references, _ in grades], {})

    return _Sums(measure, lambda totals: next(iter(make().value(totals).values())))


SUMMED = {
    "mean": _of_means(lambda mean: mean),
    "perplexity": _of_means(lambda mean: np.exp(-mean)),
    "weighted_perplexity": _of_means(lambda means: np.exp(-means[0] / means[1])),
    "bits_per_byte": _of_means(lambda means: -means[0] / means[1] / math.log(2)),
    "bleu": _of_texts(lambda: metrics.Bleu()),
    "chrf": _of_texts(lambda: metrics.Chrf()),
    "chrf++": _of_texts(lambda: metrics.Chrf(word_order=2)),
    "ter": _of_texts(lambda: metrics.Ter()),
}

#: For a group: whether it weights its tasks by their sizes for this key, or None if it does not report the key.
Weighting = Callable[[Aggregation], bool | None]


class _Aggregated(Metric):
    accepts_weights = False

    def __init__(
        self, data_version: str, grades: Grades, signature: str, weighting: Weighting = lambda _: True
    ) -> None:
        self._data_version = data_version
        self._grades, self._signature, self._weighting = grades, signature, weighting

    def _by_key(self, positions: Sequence[int]) -> dict[str, tuple[list[Any], str | None]]:
        """Each key's grades, and the name of its aggregation if that can be computed from sums."""
        documents = [self._grades.documents[position] for position in positions]
        tasks = {task for task, _ in documents}
        found = {}
        for key, by_task in self._grades.aggregations.items():
            used = [each for task, each in by_task.items() if task in tasks]
            if not used or (is_weighted := self._weighting(used[0])) is None:
                continue
            grades = [grades[key] for _, grades in documents if key in grades]
            name = used[0].name
            # A mean of means that is weighted by their sizes is the mean over all documents.
            pools = len(tasks) == 1 or (is_weighted and all(each.name == "mean" for each in used))
            is_whole = len(grades) == len(documents) and all(
                each == each for each in grades if np.isscalar(each)
            )
            found[key] = grades, name if name in SUMMED and pools and is_whole else None
        return found

    def _score(self, key: str, value: Any) -> Score:
        direction = next(iter(self._grades.aggregations[key].values())).direction
        return Score(value, signature=self._signature, direction=direction)


class FromSums(_Aggregated):
    """The keys whose aggregation is a function of sums over the documents."""

    name = "lm_eval_sums"

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> Mapping[str, Statistic]:
        return {
            f"{key}|{name}|{part}": statistic
            for key, (grades, name) in self._by_key(inputs[POSITION]).items()
            if name
            for part, statistic in SUMMED[name].measure(grades).items()
        }

    def value(self, totals: Mapping[str, Any]) -> Mapping[str, Any]:
        parts: dict[tuple[str, str], dict[str, Any]] = {}
        for title, total in totals.items():
            key, name, part = title.rsplit("|", 2)
            parts.setdefault((key, name), {})[part] = total
        return {key: self._score(key, SUMMED[name].value(own)) for (key, name), own in parts.items()}


class FromDocuments(_Aggregated):
    """The other keys. A group's score is the mean of its tasks' scores, as in lm-eval."""

    name = "lm_eval_aggregations"

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> Mapping[str, Statistic]:
        positions = inputs[POSITION]
        # Another dataset's positions may be in other grades. The version keeps a suite's group from pooling them.
        return {
            f"{key}|{self._data_version}": Rows(position=positions)
            for key, (_, name) in self._by_key(positions).items()
            if not name
        }

    def value(self, totals: Mapping[str, Any]) -> Mapping[str, Any]:
        positions = {title.rpartition("|")[0]: np.sort(rows["position"]) for title, rows in totals.items()}
        return {key: self._score(key, self._aggregate(key, own)) for key, own in positions.items()}

    def _aggregate(self, key: str, positions: np.ndarray) -> float:
        by_task: dict[str, list[dict[str, Any]]] = {}
        for position in positions.tolist():
            task, grades = self._grades.documents[position]
            by_task.setdefault(task, []).append(grades)
        scores, weights = [], []
        for task, documents in by_task.items():
            if own := [grades[key] for grades in documents if key in grades]:
                aggregation = self._grades.aggregations[key][task]
                scores.append(float(aggregation.function(own)))
                weights.append(len(documents) if self._weighting(aggregation) else 1)
        return scores[0] if len(scores) == 1 else float(np.average(scores, weights=weights))

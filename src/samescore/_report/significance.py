"""Paired tests between the models of a document: against a baseline, or the best against the rest."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from samescore._errors import CoverageError, InputError
from samescore._report.document import MODES, Difference, Document, ModelResult, Test, Tested, by_dataset
from samescore._report.provenance import timed
from samescore._results.intervals import Comparison, Side, holm
from samescore._results.means import compare_means

#: Given one model's results, a key and its score over their samples together: the samples behind that score.
#: It raises an `InputError` if they are not to be had.
SampleSource = Callable[[Sequence[ModelResult], str, float], list[Side]]


@dataclass(frozen=True)
class Contender:
    """One model's scores on a dataset or a group."""

    model: str
    tested: Tested
    #: The score is the mean over these parts, and each part pools its results.
    parts: Sequence[Sequence[ModelResult]]
    source: SampleSource

    def sides(self, key: str) -> list[Side]:
        scores = (part[0].scores if len(part) == 1 else self.tested.scores for part in self.parts)
        return [
            side
            for part, own in zip(self.parts, scores, strict=True)
            for side in self.source(part, key, own.get(key, math.nan))
        ]

    def against(self, baseline: "Contender", key: str) -> Comparison:
        ours, theirs = (
            [each.signatures.get(key) for part in side.parts for each in part] for side in (self, baseline)
        )
        for own, other in zip(ours, theirs, strict=False):
            if own != other:
                raise InputError(
                    f"{key} of {self.model} is {own}, but that of {baseline.model} is {other}. "
                    "Score both in the same way."
                )
        sides, base = self.sides(key), baseline.sides(key)
        if len(sides) != len(base):
            raise CoverageError(f"{self.model} and {baseline.model} average {key} over different parts.")
        return compare_means(list(zip(sides, base, strict=True)))


def add_tests(document: Document, source: SampleSource, baseline: str | None = None) -> None:
    """On each dataset and group, test every model against `baseline`. Without one, test the best against the rest."""
    test = _test_the_best if baseline is None else functools.partial(_test_against, baseline)
    for results in by_dataset(document.results, compared=baseline is not None):
        test([Contender(each.model, each, [[each]], source) for each in results])
    for rivals in group_contenders(document, source).values():
        with if_pairable():
            test(rivals)


def group_contenders(document: Document, source: SampleSource) -> dict[tuple[str, str, str], list[Contender]]:
    """By the group's name, its version and the mode."""
    results = {(each.model, each.dataset): each for each in document.results}
    found: dict[tuple[str, str, str], list[Contender]] = {}
    for group in document.groups:
        members = [results[group.model, name] for name in group.datasets if (group.model, name) in results]
        for mode in MODES if members and len(members) == len(group.datasets) else ():
            parts = [members] if mode == "pooled" else [[each] for each in members]
            contender = Contender(group.model, group.tested(mode), parts, source)
            found.setdefault((group.group, group.version, mode), []).append(contender)
    return found


def if_pairable() -> contextlib.AbstractContextManager[None]:
    """Skips a test whose samples are missing, or differ in their ids, weights or clusters."""
    return contextlib.suppress(CoverageError, InputError)


def _test_against(baseline: str, rivals: Sequence[Contender]) -> None:
    base = next((each for each in rivals if each.model == baseline), None)
    if base is None:  # It failed here.
        return
    for key in base.tested.scores:
        others = [each for each in rivals if each is not base and key in each.tested.scores]
        found = _adjusted([each.against(base, key) for each in others], baseline)
        for each, difference in zip(others, found, strict=True):
            each.tested.comparisons[key] = difference


def _test_the_best(rivals: Sequence[Contender]) -> None:
    """The best model leads if it beats every other. That fails if one test does, so it needs no adjustment.

    Nobody asked for these tests, so keys without intervals, and results that cannot be paired, go without.
    """
    for key, higher in rivals[0].tested.higher_is_better.items():
        scored = [each for each in rivals if not math.isnan(each.tested.scores.get(key, math.nan))]
        if higher is None or len(scored) < 2 or not all(key in each.tested.intervals for each in scored):
            continue
        best, *others = sorted(scored, key=lambda each: each.tested.scores[key], reverse=higher)
        seconds = best.tested.seconds if isinstance(best.tested, ModelResult) else {}
        with if_pairable(), timed(seconds, "paired tests"):
            found = [each.against(best, key) for each in others]
            for each, difference in zip(others, _adjusted(found, best.model), strict=True):
                each.tested.behind[key] = difference
            if not any(math.isnan(each.p_value) for each in found):
                weakest = max(found, key=lambda each: each.p_value)
                best.tested.leads[key] = Test(p_value=weakest.p_value, method=weakest.method)


def _adjusted(found: Sequence[Comparison], baseline: str) -> list[Difference]:
    """With p-values adjusted by Holm's method for the number of models."""
    remark = f", Holm-adjusted for {len(found)} systems" if len(found) > 1 else ""
    return [
        Difference(baseline=baseline, **vars(replace(each, p_value=p_value, method=each.method + remark)))
        for each, p_value in zip(found, holm([each.p_value for each in found]), strict=True)
    ]

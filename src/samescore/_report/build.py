"""From all the entries of a run to its results document, with the paired tests between models."""

import contextlib
import math
from collections.abc import Sequence

from samescore._errors import CoverageError, InputError
from samescore._report.document import Difference, Document, Failure, Group, ModelResult, Planned, Run, Test
from samescore._report.entry import Entry, numbers
from samescore._report.provenance import timed
from samescore._results.intervals import Comparison, holm
from samescore._results.result import compare

_Rivals = Sequence[tuple[Entry, ModelResult]]


def build_document(
    entries: Sequence[Entry],
    *,
    groups: Sequence[Group] = (),
    failures: Sequence[Failure] = (),
    planned: Planned | None = None,
    run: Run,
    key: str | None = None,
    baseline: str | None = None,
    tests: bool = True,
) -> Document:
    """On each dataset, every model is tested against `baseline`. Without one, `tests` tests the best model."""
    records = [entry.record() for entry in entries]
    datasets: dict[str | None, list[tuple[Entry, ModelResult]]] = {}
    for entry, record in zip(entries, records, strict=True):
        # A file of outputs that holds its own targets is named as its own dataset.
        datasets.setdefault(None if entry.mode == "score" else entry.dataset, []).append((entry, record))
    for rivals in datasets.values():
        if baseline is not None:
            _test_against(baseline, rivals)
        elif tests:
            _test_the_best(rivals)
    return Document(records, list(groups), list(failures), planned, run, key)


def _test_against(baseline: str, rivals: _Rivals) -> None:
    """For each key, the p-values are adjusted by Holm's method for the number of models."""
    base = next((entry for entry, _ in rivals if entry.model == baseline), None)
    if base is None:  # It failed on this dataset.
        return
    for key in numbers(base.result):
        others = [(entry, record) for entry, record in rivals if entry is not base and key in record.scores]
        found = [_compare(entry, base, key) for entry, _ in others]
        adjusted = f", Holm-adjusted for {len(others)} systems" if len(others) > 1 else ""
        for (_, record), each, p_value in zip(
            others, found, holm([each.p_value for each in found]), strict=True
        ):
            tested = vars(each) | {"p_value": p_value, "method": each.method + adjusted}
            record.comparisons[key] = Difference(baseline=baseline, **tested)


def _test_the_best(rivals: _Rivals) -> None:
    """Test each key's best model against every other, and keep its largest p-value.

    The claim is that it beats them all, which fails if one test does. So the largest needs no adjustment.
    """
    if len(rivals) < 2 or len({(record.version, record.count) for _, record in rivals}) > 1:
        return
    for key, higher in rivals[0][1].higher_is_better.items():
        if higher is None or not all(key in entry.quick_keys for entry, _ in rivals):
            continue
        (best, record), *others = sorted(rivals, key=lambda rival: rival[1].scores[key], reverse=higher)
        # Nobody asked for these tests, so results with other ids, weights or clusters just go without.
        with contextlib.suppress(CoverageError, InputError), timed(record.seconds, "paired tests"):
            found = [_compare(best, other, key) for other, _ in others]
            if not any(math.isnan(each.p_value) for each in found):
                weakest = max(found, key=lambda each: each.p_value)
                record.leads[key] = Test(p_value=weakest.p_value, method=weakest.method)


def _compare(entry: Entry, baseline: Entry, key: str) -> Comparison:
    return compare(entry.result, baseline.result, key, **vars(entry.resampling))

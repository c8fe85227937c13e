"""Whether the best of several systems is really ahead, where no baseline was named."""

import math
from collections.abc import Sequence
from typing import Any

from samescore._errors import CoverageError, InputError
from samescore._report.entry import Entry
from samescore._report.provenance import timed
from samescore._report.uncertainty import Uncertainty
from samescore._results.result import compare


def add_winner_tests(entries: Sequence[Entry], how: Uncertainty) -> None:
    """Test each key's best entry against every other on the same data, and note its largest p-value.

    The claim is that it beats them all, which fails if one test does. So the largest needs no adjustment. Keys
    whose intervals were skipped as slow are skipped here too.
    """
    if len(entries) < 2 or len({(entry.version, entry.result.count) for entry in entries}) > 1:
        return
    settings: dict[str, Any] = {"resamples": how.resamples, "seed": how.seed, "cluster": how.cluster}
    for key, higher in entries[0].result.higher_is_better.items():
        if higher is None or not all(
            key in each.intervals and how._is_quick(each.result, key) for each in entries
        ):
            continue
        best, *others = sorted(entries, key=lambda entry: entry.result[key], reverse=higher)
        try:
            with timed(best.seconds, "paired tests"):
                found = [compare(best.result, other.result, key, **settings) for other in others]
        except (CoverageError, InputError):  # Other ids, weights or clusters. No one asked to pair these.
            continue
        if not any(math.isnan(each.p_value) for each in found):
            weakest = max(found, key=lambda each: each.p_value)
            best.leads[key] = {"p_value": weakest.p_value, "method": weakest.method}

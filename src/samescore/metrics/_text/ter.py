"""Translation edit rate (Snover et al. 2006), as sacreBLEU defines it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore.metrics._text.metric import Counts, TextMeasurement, TextMetric, ratio
from samescore.metrics._text.references import Pairs
from samescore.metrics._text.scripts import uncut, uncut_language, uncut_note
from samescore.metrics._text.shifts import shifts_and_edits
from samescore.metrics._text.tokenizers import ter_tokenizer


@dataclass(frozen=True)
class TerCounts(TextMeasurement):
    """The fewest edits to any reference, and the references' mean length."""

    normalized: bool
    no_punct: bool
    asian_support: bool
    case_sensitive: bool

    def count(self, pairs: Pairs) -> dict[str, Counts]:
        options = self.normalized, self.no_punct, self.asian_support, self.case_sensitive
        # sacreBLEU normalises references twice, and a second pass can cut what the first left whole.
        once, twice = ter_tokenizer(*options, passes=1), ter_tokenizer(*options, passes=2)
        ours, theirs = pairs.words(once, twice)
        references = pairs.references
        edits = shifts_and_edits(ours, theirs, references.owners)
        lengths = np.diff(theirs.bounds[references.groups]) / references.counts
        counts = np.column_stack([edits[references.first_best(-edits)], lengths])
        return {"counts": counts, "uncut": uncut(references, twice)}


@dataclass(frozen=True, kw_only=True)
class Ter(TextMetric):
    """Word edits per 100 reference words, where moving a run of words counts as one edit. Lower is better.

    A sample counts its fewest edits to any reference, and its references' mean length. Without any reference
    words the score is 100, or 0 if the outputs are empty too. `normalized` cuts punctuation off words and
    `no_punct` removes it; `asian_support` extends both to Chinese and Japanese.

    >>> Ter()(["today we ate soup"], ["we ate soup today"])["ter"]
    25.0
    """

    name = "ter"
    _aliases = ("translation_edit_rate",)
    _reference = "sacreBLEU"
    higher_is_better = False

    normalized: bool = False
    no_punct: bool = False
    asian_support: bool = False
    case_sensitive: bool = False

    def _measurement(self) -> TextMeasurement:
        return TerCounts(self.normalized, self.no_punct, self.asian_support, self.case_sensitive)

    def _formula(self, counts: Counts) -> Counts:
        edits, lengths = counts.T
        return 100 * ratio(edits, lengths, edits > 0)

    def _details(self, counts: Counts) -> dict[str, Any]:
        edits, length = map(float, counts)
        return {"edits": int(edits) if edits.is_integer() else edits, "reference_length": length}

    def _notes(self, totals: Mapping[str, Any]) -> list[str]:
        language = None if self.normalized and self.asian_support else uncut_language(totals["uncut"])
        return [uncut_note(language, "normalized=True and asian_support=True")] if language else []

    def _signature_fields(self) -> dict[str, Any]:
        return {
            "case": "mixed" if self.case_sensitive else "lc",
            "tok": "tercom",
            "norm": self.normalized,
            "punct": not self.no_punct,
            "asian": self.asian_support,
        }

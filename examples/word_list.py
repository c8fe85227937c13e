"""A model and a metric of your own:

samescore run --model examples/word_list.py:sentiment --data examples/reviews.tsv --target label \\
  --metrics accuracy,examples/word_list.py:Optimism
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import samescore as ss

PRAISE = {"best", "beautifully", "clever", "fine", "funny", "gorgeous", "gripping", "joyful", "wonderful"}


def sentiment(batch: Mapping[str, list[str]]) -> list[str]:
    words = [{word.strip(".,").lower() for word in review.split()} for review in batch["review"]]
    return ["positive" if own & PRAISE else "negative" for own in words]


@dataclass(frozen=True, kw_only=True)
class Optimism(ss.Metric):
    """How much more often the prediction is positive than the target is."""

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        gaps = [
            (ours == "positive") - (theirs == "positive")
            for ours, theirs in zip(prediction, target, strict=True)
        ]
        return {"gap": ss.Sum(gaps)}

    def value(self, totals: Mapping[str, Any]) -> dict[str, float]:
        return {"optimism": totals["gap"].mean}

"""lm-evaluation-harness as a source of datasets.

It supplies the documents, the requests and each document's grade. Batching, workers, resuming and aggregation are ours.
"""

from samescore._benchmarks.lm_eval.index import search
from samescore._benchmarks.lm_eval.loading import load

__all__ = ["load", "search"]

"""A suite's dataset: read and checked once, then asked of each model and graded. It imports no model library."""

from samescore._suite.data.dataset import Dataset, Graded
from samescore._suite.data.reading import read_dataset

__all__ = ["Dataset", "Graded", "read_dataset"]

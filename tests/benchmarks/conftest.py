from pathlib import Path

import pytest

from samescore._benchmarks.entries import entries_of, read_datasets
from samescore._suite.config.file import parse_suite


@pytest.fixture(scope="session")
def saved_splits(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def read(data, saved_splits, monkeypatch):
    """The one dataset of a benchmark."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(saved_splits))

    def read(name, *, limit=None, data_dir=data / "hub", **overrides):
        tree = {"models": {"m": "org/model"}, "datasets": entries_of([name], overrides)}
        [(name, entry)] = parse_suite(tree, Path(), flags=True, data_dir=data_dir).datasets.items()
        [found] = read_datasets(name, entry, limit=limit, own_models=False, flags=True)
        return found

    return read

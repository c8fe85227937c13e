import gzip
import json

import pytest


@pytest.fixture(scope="session")
def graded(data):
    """Reads a file of real outputs with published grades."""

    def rows(name):
        with gzip.open(data / "graded" / f"{name}.jsonl.gz", "rt", encoding="utf-8") as file:
            return [json.loads(line) for line in file]

    return rows

"""The one writer of tables takes rows batch by batch."""

import json
import tracemalloc

import numpy as np
import pytest
from pyarrow import parquet

from samescore._store.writing import TableBuffer, write_table


def buffer_of(*batches):
    table = TableBuffer()
    for batch in batches:
        table.add(batch)
    return table


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        ([1], [0.5], [1.0, 0.5]),
        ([None], ["a"], [None, "a"]),
        (["a"], [["b", "c"]], [["a"], ["b", "c"]]),
        (np.ones((1, 2)), np.ones((1, 3)), [[1.0] * 2, [1.0] * 3]),
        ([{"a": 1}], [{"b": 2}], [{"a": 1, "b": None}, {"a": None, "b": 2}]),
        ([1], ["a"], ["1", "a"]),
        ([2**70], ["\udcff"], [str(2**70), "\\udcff"]),
    ],
)
def test_batches_of_different_types_make_one_column(tmp_path, first, second, joined):
    write_table(tmp_path / "t.parquet", buffer_of({"x": first}, {"x": second}))
    assert parquet.read_table(tmp_path / "t.parquet")["x"].to_pylist() == joined


def test_a_column_that_some_batches_lack_is_empty_there(tmp_path):
    write_table(tmp_path / "t.jsonl", buffer_of({"id": [0]}, {"id": [1], "reasoning": ["so"]}))
    rows = [json.loads(line) for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    assert rows == [{"id": 0, "reasoning": None}, {"id": 1, "reasoning": "so"}]


def test_a_large_table_is_never_in_memory_whole(tmp_path):
    write_table(tmp_path / "t.parquet", buffer_of({"x": [1]}))  # Imports are not counted.
    tracemalloc.start()
    table = buffer_of(*({"x": np.broadcast_to(np.float32(number), (1000, 1000))} for number in range(20)))
    write_table(tmp_path / "t.parquet", table, {"format": 1})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # The table has 80 MB.
    firsts = [
        batch["x"].flatten()[0].as_py()
        for batch in parquet.ParquetFile(tmp_path / "t.parquet").iter_batches(1000)
    ]
    assert firsts == list(range(20))

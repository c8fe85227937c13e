import json

from samescore._data.columns import ColumnReader
from samescore._engine.declaration import COLUMNS, Columns
from samescore._files import Field, Options, open_table

LABELS, TEXT, RANKINGS = COLUMNS["labels"], COLUMNS["text"], COLUMNS["rankings"]


def reader(path, readings):
    table = open_table(str(path), Options(), ["guess", "truth"])
    prediction, target = (Field(table, column, "auto") for column in ("guess", "truth"))
    return ColumnReader(readings, prediction=prediction, targets=[target])


def test_a_reading_is_the_same_alone_and_beside_any_other(tmp_path):
    (path := tmp_path / "rows.csv").write_text("guess,truth\n1,1.0\n07,7\n")
    expected = {
        TEXT: [["1", "07"], ["1.0", "7"]],
        LABELS: [[1, 7], [1, 7]],
        RANKINGS: [["1", "07"], ["1", "7"]],
        Columns(): [[1, 7], [1, 7]],
    }
    for readings in [*([each] for each in expected), list(expected), list(expected)[::-1]]:
        pairs = reader(path, readings).read().pairs
        assert {each: list(map(list, pairs[each])) for each in pairs} == {
            each: expected[each] for each in readings
        }


def test_references_are_lists_in_every_chunk_if_a_late_row_has_several(tmp_path):
    records = [{"guess": "x" * 1000, "truth": ["a"]}] * 3000 + [{"guess": "x", "truth": ["a", "b"]}]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    chunks = [each.pairs[TEXT][1] for each in reader(path, [TEXT])]
    assert len(chunks) > 1
    assert [row for chunk in chunks for row in chunk] == [each["truth"] for each in records]

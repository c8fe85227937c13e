import json

import numpy as np
import pytest

from samescore._errors import InputError
from samescore._files import Field, open_table, read, read_whole, source, stream
from samescore._files.columns import fields
from tests.files.reading import column, columns, plain

pytestmark = pytest.mark.usefixtures("any_size")


def jsonl(*values):
    return "".join(json.dumps({"x": value}) + "\n" for value in values)


@pytest.mark.parametrize("kept_bytes", [0, 1 << 30])
@pytest.mark.parametrize(
    ("late", "kind", "expected"),
    [
        ("2.0", "labels", [1] * 300 + [2]),
        ("unsure", "labels", ["1"] * 300 + ["unsure"]),
        ("0.5", "auto", [1.0] * 300 + [0.5]),
        ("007", "ids", ["1"] * 300 + ["007"]),
        ("007", "labels", [1] * 300 + [7]),
        ("12e3", "ids", ["1"] * 300 + ["12e3"]),
        (str(2**63), "ids", ["1"] * 300 + [str(2**63)]),
        (str(2**63 - 1), "ids", [1] * 300 + [2**63 - 1]),
    ],
)
def test_a_late_cell_decides_the_type_of_every_chunk(save, monkeypatch, kept_bytes, late, kind, expected):
    monkeypatch.setattr(source, "BLOCK_BYTES", 128)
    monkeypatch.setattr(fields, "_KEPT_BYTES", kept_bytes)
    table = open_table(save("a.csv", "x,y\n" + "1,a\n1.0,b\n" * 150 + f"{late},c\n"), wanted=["x"])
    chunks = list(stream({"x": Field(table, "x", kind)}))
    assert len(chunks) > 5
    assert [chunk.start for chunk in chunks[1:]] == np.cumsum([len(chunk) for chunk in chunks[:-1]]).tolist()
    assert repr([value for chunk in chunks for value in plain(chunk["x"])]) == repr(expected)


def test_predictions_and_targets_share_one_type_of_label(save):
    found, notes = columns(save("a.csv", "p,t\n1,1.0\nunsure,0\n"), {"p": "auto", "t": "labels"})
    assert found == {"p": ["1", "unsure"], "t": ["1", "0"]}
    assert "column 'p' is not all whole numbers (from line 3 on)" in notes


def test_labels_lose_spaces_and_the_form_of_accents_but_keep_their_case(save):
    found, notes = columns(save("a.csv", "x,y\ncafé,1\n cafe\u0301 ,1\nCafé,1\nNA,1\n"), {"x": "labels"})
    assert found == {"x": ["café", "café", "Café", "NA"]}
    assert "'Café' and 'café' count as different labels" in notes


def test_a_word_among_scores_is_an_error_and_never_a_label(save):
    with pytest.raises(InputError, match="line 3: column 'x' is 'n/a'"):
        column(save("a.csv", "x,y\n0.5,1\nn/a,1\n"), "x", "auto")


@pytest.mark.parametrize(
    ("name", "content", "wanted"),
    [
        ("a.csv", "a,b\n0.25,0.75\n1,0\n", ["a", "b"]),
        ("a.csv", 'x\n"[0.25, 0.75]"\n"[1, 0]"\n', ["x"]),
        ("a.csv", "x\n[0.25 0.75]\n[1.   0.  ]\n", ["x"]),
        ("a.jsonl", jsonl([0.25, 0.75], [1, 0]), ["x"]),
    ],
)
def test_class_scores_come_as_a_list_or_as_several_columns(save, name, content, wanted):
    scores = read({"p": Field(open_table(save(name, content), wanted=wanted), wanted, "auto")})["p"]
    assert scores.dtype == np.float64
    assert scores.tolist() == [[0.25, 0.75], [1, 0]]


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([[0.5], [1, 2]], "sequences", [[0.5], [1.0, 2.0]]),
        ([[0.5], [1, 2]], "auto", [[0.5], [1.0, 2.0]]),
        ([[1, 0], [0, 1.0]], "labels", [[1, 0], [0, 1]]),
        ([[], [3, 4]], "labels", [[], [3, 4]]),
        ([["B", "O"], ["O"]], "labels", [["B", "O"], ["O"]]),
        (["[1]", "b"], "labels", ["[1]", "b"]),
        (["a", ["b", None, ""]], "references", [["a"], ["b", ""]]),
        ([1, "1.0", " de ", None, True], "keys", ["1", "1", "de", "", "true"]),
        ([" a ", 12.0, 0.5, "2024-01-02"], "text", [" a ", "12", "0.5", "2024-01-02"]),
        ([True, "0.5", float("-inf")], "numbers", [1.0, 0.5, float("-inf")]),
    ],
)
def test_each_kind_gives_its_own_type(save, values, kind, expected):
    assert repr(column(save("a.jsonl", jsonl(*values)), "x", kind)) == repr(expected)


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        ([[0.5, 0.5], [1.0]], "numbers", "has 1 item, where the first row has 2"),
        ([[0.5, 0.5], [1.0, None]], "numbers", "has an item that is null"),
        ([[0.5, 0.5], 0.5], "numbers", "is 0.5, where a list is needed"),
        ([0.5, float("nan")], "auto", "is nan, where a number is needed"),
        ([1, None], "labels", "is null or missing"),
        (["a", ""], "labels", "is empty"),
        (["a", None], "text", "is null or missing"),
        (["a", ["b", "c"]], "text", r"is \['b', 'c'\], where a text is needed"),
        (["a", []], "references", "there is no reference"),
    ],
)
def test_a_cell_of_another_kind_is_refused_by_line(save, values, kind, message):
    with pytest.raises(InputError, match=f"a.jsonl, line 2: .*{message}"):
        column(save("a.jsonl", jsonl(*values)), "x", kind)


def test_a_survey_tells_a_caller_how_a_column_is_spelled(save):
    survey = Field(open_table(save("a.jsonl", jsonl([1], [0.5, 2]))), "x", "auto").survey()
    assert (survey.whole, survey.fractional, survey.lists, survey.ragged) == (False, True, True, True)


def test_reading_whole_gives_numbers_only_for_columns_of_nothing_else(save):
    table = open_table(save("a.csv", "n,f,zip,word,year\n1,1,007,1,1984\n2,0.5,8,NA,2001\n"), wanted=["n"])
    expected = {
        "n": [1, 2],
        "f": [1.0, 0.5],
        "zip": ["007", "8"],
        "word": ["1", "NA"],
        "year": ["1984", "2001"],
    }
    assert repr(read_whole(table, verbatim=["Year"])) == repr(expected)


def test_reading_json_whole_keeps_its_types_and_finds_late_keys(save, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 16)
    table = open_table(save("a.jsonl", jsonl(0.5, 1, "2") + '{"x": 1, "late": {"a": 1}}\n'))
    assert repr(read_whole(table)) == repr({"x": [0.5, 1, "2", 1], "late": [None, None, None, {"a": 1}]})


@pytest.mark.parametrize(("cell", "kind"), [("[3.0, 2.0]", "f"), ("[3, 2]", "i")])
def test_whole_floats_in_a_list_are_scores_and_integers_are_ids(save, cell, kind):
    np.save("a.npy", [json.loads(cell)] * 2)
    for path in (
        save("a.jsonl", f'{{"x": {cell}}}\n' * 2),
        save("a.csv", "x,y\n" + f'"{cell}",1\n' * 2),
        "a.npy",
    ):
        values = read({"x": Field(open_table(path, wanted=["x"]), 1, "auto")})["x"]
        assert (values.dtype.kind, values.tolist()) == (kind, [[3, 2], [3, 2]]), path


@pytest.mark.parametrize(("stored", "kept"), [("u1", "u1"), (">u2", "=u2"), ("f4", "f8")])
def test_images_of_integers_stay_integers(tmp_path, stored, kept):
    images = np.arange(24).reshape(2, 3, 4)
    np.save(tmp_path / "a.npy", images.astype(stored))
    values = read({"x": Field(open_table(tmp_path / "a.npy"), None, "numbers")})["x"]
    assert (values.dtype, values.tolist()) == (np.dtype(kept), images.tolist())


def test_a_raised_digit_is_no_digit(save):
    path = save("a.csv", "x,y\n10²,a\n102,a\n")
    assert column(path, "x", "labels") == ["10²", "102"]
    with pytest.raises(InputError, match="line 2: column 'x' is '10²', where a number is needed"):
        column(path, "x", "numbers")


def test_whole_numbers_that_one_float_stands_for_stay_apart(save):
    ids = [2**53, 2**53 + 1]
    path = save("a.csv", "x,y\n" + "".join(f'{id}.0,"[{id}, 1]"\n' for id in ids * 2))
    assert column(path, "x", "labels") == [f"{id}.0" for id in ids * 2]
    assert column(path, "y", "auto") == [[id, 1] for id in ids * 2]


def test_a_repeated_header_takes_no_other_columns_name(save):
    table = open_table(save("a.csv", "x,x,2\na,b,c\n"), wanted=["x"])
    assert read_whole(table) == {"x": ["a"], "2'": ["b"], "2": ["c"]}


def test_a_last_row_of_a_million_spaces_does_not_hang(save):
    cell = "Total" + " " * 10**6 + "x"
    assert column(save("a.csv", f"x,y\n{cell},1\n"), "x", "text") == [cell]

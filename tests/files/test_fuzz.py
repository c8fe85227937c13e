import csv
import io
import json
import os
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from samescore._errors import InputError
from samescore._files import Field, Options, open_table, read, read_whole, source
from tests.files.reading import column, columns, plain
from tests.files.test_formats import FILES, parquet_of

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "100")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
KINDS = st.sampled_from(["text", "references", "numbers", "sequences", "labels", "auto", "ids", "keys"])
AWKWARD = st.text('ab1 ,;\t"\n\r\\[]{}é小\u2028\0\ufeff', max_size=8)
NUMERALS = st.one_of(
    st.text("0019..,,+-e x_[]", min_size=1, max_size=5),
    st.sampled_from(["nan", "inf", "-inf", "True", "", "\xa0", "x", "9007199254740993", str(2**63), "1e400"]),
    st.integers(-3, 300).map(str),
    st.floats(-2, 2).map(str),
)
SCALARS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), NUMERALS, AWKWARD)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2), max_leaves=3)


def outcome(path, kind, **options):
    try:
        table = open_table(path, Options(**options), wanted=["x"])
        chunk = read({"x": Field(table, "x", kind)})
    except InputError as error:
        return str(error)
    return repr(plain(chunk["x"])), [chunk.place(row) for row in range(len(chunk))]


def agrees_when_large(path, kind, **options):
    small = outcome(path, kind, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "LARGE_BYTES", 0)
        return outcome(path, kind, **options), small


@fuzz
@given(
    st.lists(AWKWARD, min_size=1, max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-16"]),
    st.integers(48, 100),
)
def test_what_csv_writes_comes_back_with_its_lines_however_it_is_cut(
    save, monkeypatch, texts, delimiter, quoting, encoding, block_bytes
):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(source, "LARGE_BYTES", 0)
    out, places = io.StringIO(), []
    writer = csv.writer(out, delimiter=delimiter, quoting=quoting)
    writer.writerow(["n", "x"])
    for number, text in enumerate(texts):
        places.append(f"a.csv, line {out.getvalue().count(chr(10)) + 1}")
        writer.writerow([number, text])
    found = outcome(save("a.csv", out.getvalue().encode(encoding)), "text", delimiter=delimiter, quotes=True)
    assert found == (repr([text.replace("\r\n", "\n") for text in texts]), places)


@fuzz
@given(st.lists(st.tuples(AWKWARD, AWKWARD), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_no_row_that_csv_writes_is_lost_without_a_word(save, rows, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([("x", "y"), *rows])
    with suppress(InputError):
        found, notes = columns(save("a.csv", out.getvalue()), {"x": "text", "y": "text"})
        assert len(found["x"]) == len(rows) or "skipped" in notes


@fuzz
@given(st.lists(NUMERALS, min_size=1, max_size=4), KINDS, st.sampled_from([None, ".", ","]))
def test_arrow_and_python_agree_on_what_numerals_mean(save, cells, kind, decimal):
    path = save("a.csv", "x;y\n" + "".join(f"{cell};a\n" for cell in [*cells, "1"]))
    large, small = agrees_when_large(path, kind, decimal=decimal)
    assert large == small


@fuzz
@given(st.lists(st.lists(NUMERALS, max_size=2), min_size=1, max_size=3), KINDS, st.sampled_from([", ", " "]))
@example([["0.5", "1"], ["1", "2"]], "auto", ", ")
def test_arrow_and_python_agree_on_printed_lists(save, rows, kind, gap):
    lines = "".join(f"[{gap.join(row)}];a\n" for row in [*rows, rows[0]])
    large, small = agrees_when_large(save("a.csv", f"x;y\n{lines}"), kind)
    assert large == small


@fuzz
@given(st.lists(st.text('x1,,,"" \r\n', max_size=6), max_size=6), KINDS)
def test_arrow_and_python_agree_on_malformed_rows(save, lines, kind):
    large, small = agrees_when_large(save("a.csv", "\n".join(["x,y", *lines, "1,1"])), kind)
    assert large == small


@fuzz
@given(st.lists(VALUES, min_size=1, max_size=3), KINDS)
@example([0.5, 2**53 + 1], "keys")
def test_json_lines_json_and_parquet_agree(save, values, kind):
    rows = [{"x": value} for value in values]
    large, small = agrees_when_large(save("a.jsonl", "".join(json.dumps(row) + "\n" for row in rows)), kind)
    assert large == small
    others = [save("a.json", json.dumps(rows))]
    with suppress(pa.ArrowException, OverflowError):
        if repr(pa.array(values).tolist()) == repr(values):
            others.append(save("a.parquet", parquet_of(x=values)))
    for other in (outcome(path, kind) for path in others):
        assert isinstance(other, str) if isinstance(small, str) else other[0] == small[0]


@fuzz
@given(st.lists(VALUES | st.dictionaries(AWKWARD, AWKWARD, max_size=2), min_size=1), st.integers(8, 60))
def test_a_json_list_comes_back_however_it_is_cut(save, monkeypatch, values, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    path = save("a.json", json.dumps([{"x": value} for value in values], ensure_ascii=False))
    assert repr(read_whole(open_table(path))) == repr({"x": values})


@fuzz
@given(
    st.sampled_from(sorted(FILES)),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3),
    st.booleans(),
    KINDS,
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(save, name, edits, overwrite, kind):
    content = bytearray(FILES[name].encode() if isinstance(FILES[name], str) else FILES[name])
    for position, length, inserted in edits:
        start = int(position * len(content))
        content[start : start + (len(inserted) if overwrite else length)] = inserted
    try:
        found = column(save(name, bytes(content)), "label", kind)
    except InputError as error:
        found = name in str(error)
    assert found

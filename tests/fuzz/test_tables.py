import csv
import datetime
import decimal
import io
import json
import re
import zipfile
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, example
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from samescore._errors import InputError
from samescore._files import Field, Options, open_lines, open_table, read, read_whole, source
from samescore._files.formats.coco import read_annotations, read_detections
from tests.files.reading import column, columns, plain
from tests.files.test_formats import FILES, npy, parquet_of
from tests.fuzz.budget import fuzz
from tests.fuzz.mutation import changed, changes, edited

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


@fuzz(
    20,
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


@fuzz(20, st.lists(st.tuples(AWKWARD, AWKWARD), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_no_row_that_csv_writes_is_lost_without_a_word(save, rows, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([("x", "y"), *rows])
    with suppress(InputError):
        found, notes = columns(save("a.csv", out.getvalue()), {"x": "text", "y": "text"})
        assert len(found["x"]) == len(rows) or "skipped" in notes


@fuzz(20, st.lists(NUMERALS, min_size=1, max_size=4), KINDS, st.sampled_from([None, ".", ","]))
def test_arrow_and_python_agree_on_what_numerals_mean(save, cells, kind, mark):
    path = save("a.csv", "x;y\n" + "".join(f"{cell};a\n" for cell in [*cells, "1"]))
    large, small = agrees_when_large(path, kind, decimal=mark)
    assert large == small


@fuzz(
    50,
    st.text("0123456789.,e+- ²①５٣\xa0", min_size=1, max_size=6)
    | st.integers().map(str)
    | st.floats().map(repr),
)
def test_a_cell_that_is_read_as_a_number_has_that_numbers_digits(save, cell):
    with suppress(InputError):
        (found,) = column(save("a.csv", f"x;y\n{cell};a\n"), "x", "numbers", decimal=".")
        assert found == float("".join(cell.replace(",", "").split())) or cell.count(".") > 1 or "," in cell


@fuzz(
    20, st.lists(st.lists(NUMERALS, max_size=2), min_size=1, max_size=3), KINDS, st.sampled_from([", ", " "])
)
@example([["0.5", "1"], ["1", "2"]], "auto", ", ")
def test_arrow_and_python_agree_on_printed_lists(save, rows, kind, gap):
    lines = "".join(f"[{gap.join(row)}];a\n" for row in [*rows, rows[0]])
    large, small = agrees_when_large(save("a.csv", f"x;y\n{lines}"), kind)
    assert large == small


@fuzz(20, st.lists(st.text('x1,,,"" \r\n', max_size=6), max_size=6), KINDS)
def test_arrow_and_python_agree_on_malformed_rows(save, lines, kind):
    large, small = agrees_when_large(save("a.csv", "\n".join(["x,y", *lines, "1,1"])), kind)
    assert large == small


@fuzz(20, st.lists(VALUES, min_size=1, max_size=3), KINDS)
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


@fuzz(20, st.lists(VALUES | st.dictionaries(AWKWARD, AWKWARD, max_size=2), min_size=1), st.integers(8, 60))
def test_a_json_list_comes_back_however_it_is_cut(save, monkeypatch, values, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    path = save("a.json", json.dumps([{"x": value} for value in values], ensure_ascii=False))
    assert repr(read_whole(open_table(path))) == repr({"x": values})


PIECES = st.sampled_from(
    [*(bytes([each]) for each in b'[]{},:"\\\n\r\t 0-.\0\xff'), b"null", b"\\ud800", b"NaN"]
)


def used(path, name, kind, **options):
    """The rows of a column, or else the error. The whole table is read too, as suites read it."""
    with suppress(InputError):
        read_whole(open_table(path, Options(**options)))
    try:
        return len(column(path, name, kind, **options))
    except InputError as error:
        return str(error)


def bytes_of(name):
    return FILES[name].encode() if isinstance(FILES[name], str) else FILES[name]


@fuzz(50, st.sampled_from(sorted(FILES)), KINDS, st.data())
def test_a_damaged_file_is_read_or_refused_by_name(save, name, kind, data):
    content = data.draw(edited(bytes_of(name), PIECES | st.binary(min_size=1, max_size=3)))
    found = used(save(name, content), "label", kind)
    assert name in found if isinstance(found, str) else found > 0


@fuzz(20, st.sampled_from(["plain.npz", "plain.xlsx"]), KINDS, st.data())
def test_an_archive_with_a_spoilt_member_is_read_or_refused_by_name(save, name, kind, data):
    with zipfile.ZipFile(io.BytesIO(FILES[name])) as old, zipfile.ZipFile(save(name, b""), "w") as new:
        spoilt = data.draw(
            st.sampled_from([each for each in old.namelist() if "label" in each or "sheet" in each])
        )
        for member in old.namelist():
            new.writestr(
                member, data.draw(edited(old.read(member), PIECES)) if member == spoilt else old.read(member)
            )
    found = used(name, "label", kind)
    assert name in found if isinstance(found, str) else found > 0


OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "delimiter": st.sampled_from([",", "tab", " ", "x", "\\", "\udc80"]),
        "encoding": st.sampled_from(
            ["utf-16", "utf-7", "idna", "punycode", "unicode_escape", "cp037", "a\0", "hex"]
        ),
        "header": st.booleans(),
        "quotes": st.booleans(),
        "decimal": st.sampled_from(".,"),
        "ragged": st.booleans(),
    },
)
WORDS = st.sampled_from(
    [*'x1,,;\t""\n\n\r []{}:.\\é\0\ufeff\x85', "sep=", "Total", '"x"', "0,5", "\\ud800", "xn--"]
)


@fuzz(
    50,
    st.lists(WORDS).map("".join),
    st.sampled_from([".csv", ".tsv", ".json", ".jsonl", ""]),
    KINDS,
    OPTIONS,
    st.data(),
)
def test_any_text_under_any_options_is_read_or_refused(save, monkeypatch, text, suffix, kind, options, data):
    monkeypatch.setattr(source, "LARGE_BYTES", data.draw(st.sampled_from([0, 1000])))
    assert used(save(f"a{suffix}", text), data.draw(st.sampled_from(["x", 1, 2])), kind, **options)


@fuzz(30, st.lists(st.text('a1,,"" \n', max_size=7), min_size=1, max_size=5), st.sampled_from([8, 13, 1000]))
def test_whatever_csv_reads_as_full_rows_is_read_alike(save, monkeypatch, lines, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    text = "x,y\n" + "".join(f"a,{line}\n" for line in lines)
    found = outcome(save("a.csv", text), "text", delimiter=",", quotes=True)
    try:
        rows = [row for row in csv.reader(io.StringIO(text), strict=True) if "".join(row).strip()][1:]
    except csv.Error:
        assert isinstance(found, str)
        return
    if all(len(row) == 2 for row in rows):
        assert columns("a.csv", {"x": "text", "y": "text"}, delimiter=",", quotes=True)[0] == dict(
            zip("xy", map(list, zip(*rows, strict=True)), strict=True)
        )


@fuzz(20, st.lists(st.sampled_from(["a", "b", "1", "2", "3", ""]), min_size=2, max_size=4).filter(all))
def test_every_column_of_a_whole_table_has_a_name_and_its_own_cells(save, names):
    cells = [f"cell {place}" for place in range(len(names))]
    table = open_table(save("a.csv", f"{','.join(names)}\n{','.join(cells)}\n"), Options(header=True))
    found = read_whole(table)
    assert [cell for (cell,) in found.values()] == cells
    assert all(found[name] == [cells[names.index(name)]] for name in names)


@fuzz(
    20,
    st.lists(AWKWARD.filter(lambda line: "\n" not in line and not line.endswith("\r")), max_size=6),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8-sig", "utf-16", "utf-32"]),
    st.integers(4, 30),
    st.sampled_from([0, 1000]),
)
def test_lines_come_back_however_they_are_cut(save, monkeypatch, lines, end, encoding, block_bytes, large):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(source, "LARGE_BYTES", large)
    path = save("a.txt", "".join(line + end for line in ["first", *lines]).encode(encoding))
    assert read({"x": Field(open_lines(path), None, "text")})["x"] == ["first", *lines]


ROWS = [{"x": 1, "y": [0.5, "a,]"]}, {"x": 2, "y": {"z": '\\"'}}, {"x": 3, "y": None}]


@fuzz(50, edited(json.dumps(ROWS).encode(), PIECES), st.sampled_from([16, 23, 1000]))
def test_a_spoilt_json_list_is_read_as_json_reads_it_or_is_refused(save, monkeypatch, content, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    with suppress(InputError):
        table = open_table(save("a.json", content), Options(encoding="utf-8"), ["x"])
        found = read({"x": Field(table, "x", "cells")})["x"]
        # A comma after the last item is forgiven, and a list on each line is JSON Lines.
        assert (
            table.unit == "line"
            or content[:1] != b"["
            or repr(found) == repr([row.get("x") for row in json.loads(re.sub(rb",\s*]\s*$", b"]", content))])
        )


@fuzz(50, edited("".join(json.dumps(row) + "\n" for row in ROWS).encode(), PIECES), KINDS)
def test_arrow_and_python_agree_on_spoilt_json_lines(save, monkeypatch, content, kind):
    # Under a key that is not wanted, Arrow takes any word that starts with n for null. That changes no value.
    assume(not re.search(rb"n(?!ull\s*[,\]}])", content))
    monkeypatch.setattr(source, "BLOCK_BYTES", 128)  # The first block is read by Python in any case.
    large, small = agrees_when_large(save("a.jsonl", b'{"x": 0}\n'.rjust(128) + content), kind)
    assert large == small


@fuzz(
    20,
    st.sampled_from(["wrapped.json", "columns.json", "pandas.json", "split.json", "by_id.json"]),
    KINDS,
    st.data(),
)
def test_a_json_object_with_an_odd_part_is_read_or_refused(save, name, kind, data):
    tree = json.loads(FILES[name])
    assert used(save(name, json.dumps(changed(tree, data.draw(changes(tree))))), "label", kind)


DTYPES = st.sampled_from(
    ["?", "i1", ">i2", "u8", "f2", "f4", ">f8", "g", "U2", ">U2", "S2", "c8", "M8[s]", "i1,i1"]
)


@fuzz(
    40, arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)), st.booleans(), KINDS
)
def test_an_array_is_read_as_the_list_of_its_values_is(save, array, fortran, kind):
    def read_from(path):
        with suppress(InputError):
            return column(path, 1, kind)

    found = read_from(save("a.npy", npy(np.asarray(array, order="F" if fortran else "C"))))
    if array.dtype.char in "?bhLefdU" and array.ndim and array.size:
        values = (array[:, 0] if array.shape[1:] == (1,) else array).tolist()
        assert found == read_from(
            save("a.jsonl", "".join(json.dumps({"x": value}) + "\n" for value in values))
        )


@fuzz(
    30,
    st.sampled_from(
        ["<i8", "<U0", "|S0", "<U1", "|S1", "|b1", "<U99999999", "(2,)i1", "(0,)i1", "", [], "|O"]
    ),
    st.lists(st.sampled_from([0, 1, 2, -1, 10**7, 10**12, 2**63, True]), max_size=3).map(tuple),
    st.booleans(),
    st.binary(min_size=16, max_size=16),
    KINDS,
)
def test_an_array_is_never_larger_than_its_file_whatever_its_header_says(
    save, dtype, shape, fortran, content, kind
):
    header = repr({"descr": dtype, "fortran_order": fortran, "shape": shape}).encode()
    found = used(save("a.npy", b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + content), 1, kind)
    assert "a.npy" in found if isinstance(found, str) else found <= len(content)


ARROW_VALUES = [
    (pa.uint64(), 2**64 - 1),
    (pa.float16(), np.float16(0.5)),
    (pa.float64(), 2.0),
    (pa.bool_(), True),
    (pa.binary(), b"\xff"),
    (pa.large_string(), "1"),
    (pa.null(), None),
    (pa.decimal128(5, 2), decimal.Decimal("1.50")),
    (pa.date32(), datetime.date(2020, 1, 2)),
    (pa.timestamp("s", "UTC"), 10**12),
    (pa.duration("s"), 5),
    (pa.map_(pa.string(), pa.int8()), [("a", 1)]),
    (pa.struct({"a": pa.int8()}), {"a": 1}),
]


@fuzz(
    30,
    st.sampled_from(ARROW_VALUES),
    st.lists(st.sampled_from([pa.list_, pa.large_list]), max_size=2),
    KINDS,
    st.data(),
)
def test_any_type_of_parquet_column_is_read_or_refused(save, typed, nesting, kind, data):
    arrow_type, values = typed[0], st.sampled_from([typed[1], typed[1], None])
    for listed in nesting:
        arrow_type, values = listed(arrow_type), st.lists(values, max_size=2)
    cells = data.draw(st.lists(values, min_size=1, max_size=3))
    found = used(save("a.parquet", parquet_of(x=pa.array(cells, arrow_type))), "x", kind)
    assert "a.parquet" in found if isinstance(found, str) else found == len(cells)


OBJECT = {
    "image_id": 1,
    "category_id": 2,
    "bbox": [0, 0, 2, 2],
    "segmentation": [[0, 0, 2, 0, 2, 2]],
    "keypoints": [1, 1, 2],
}
COCO = {
    "annotations": {
        "images": [{"id": 1, "height": 4, "width": 4}, {"id": 2}],
        "categories": [{"id": 2, "name": "cat"}],
        "annotations": [OBJECT | {"area": 4, "iscrowd": 0}, OBJECT | {"area": 2}],
    },
    "results": [OBJECT | {"score": 0.5}, OBJECT | {"score": 0.25}],
}


@fuzz(
    30,
    changes(COCO).filter(lambda change: len(change[0]) > 1),
    st.sampled_from(["boxes", "masks", "keypoints"]),
)
def test_coco_files_with_an_odd_part_are_read_or_refused(save, change, geometry):
    paths = {name: save(name, json.dumps(tree)) for name, tree in changed(COCO, change).items()}
    with suppress(InputError):
        annotations = read_annotations(paths["annotations"], {geometry})
        assert len(read_detections(paths["results"], annotations).images) == len(annotations.images)

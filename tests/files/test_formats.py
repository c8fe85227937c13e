import gzip
import io
import json
import pickle
import subprocess
import sys
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from samescore._errors import InputError
from samescore._files import Field, Options, open_lines, open_table, read, read_whole, source
from samescore._files.columns.naming import Column
from tests.files.reading import column, columns

KINDS = {"text": "text", "label": "labels", "score": "numbers"}
EXPECTED = {"text": ["café", "NA", "12"], "label": [1, 0, 1], "score": [0.75, 1.0, -0.5]}
ROWS = [dict(zip(EXPECTED, row, strict=True)) for row in zip(*EXPECTED.values(), strict=True)]
VALUES = [list(row.values()) for row in ROWS]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def saved_by(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return saved_by(book.save)


def npy(array):
    return saved_by(lambda file: np.save(file, array))


def parquet_of(**arrays):
    return saved_by(lambda file: parquet.write_table(pa.table(arrays), file, row_group_size=2))


FILES = {
    "lines.jsonl": LINES,
    "windows.JSONL": ("\n" + LINES + " \n").replace("\n", "\r\n").encode("utf-16"),
    "lines.jsonl.gz": gzip.compress(LINES.encode()),
    "lines.json": LINES,
    "lines.out": LINES,
    "list.json": json.dumps(ROWS, indent=2),
    "list.jsonl": json.dumps(ROWS),
    "wrapped.json": json.dumps({"model": "m", "samples": ROWS}),
    "columns.json": json.dumps(EXPECTED),
    "pandas.json": json.dumps({name: dict(enumerate(values)) for name, values in EXPECTED.items()}),
    "split.json": json.dumps({"columns": list(EXPECTED), "index": [0, 1, 2], "data": VALUES}),
    "by_id.json": json.dumps(dict(enumerate(ROWS))),
    "table.txt": "text\tlabel\tscore\n" + "".join("{}\t{}\t{}\n".format(*row) for row in VALUES),
    "plain.parquet": parquet_of(**EXPECTED),
    "typed.parquet": parquet_of(
        text=pa.array(EXPECTED["text"], pa.large_string()),
        label=pa.array(["1", "0", "1.0"]).dictionary_encode(),
        score=pa.array(EXPECTED["score"], pa.float32()),
    ),
    "plain.npz": saved_by(lambda file: np.savez(file, **EXPECTED, seed=3)),
    "packed.npz": saved_by(lambda file: np.savez_compressed(file, **EXPECTED)),
    "plain.xlsx": workbook(a=[list(EXPECTED), *VALUES]),
    "untidy.xlsx": workbook(
        about=[["Made by hand"]],
        data=[["Run 7"], [], [None, "Text ", "LABEL", "score"], [None, "café", "1", "0,75", None, "check"], [],
              [None, "NA", 0.0, 1], [None, 12, True, -0.5]],
    ),
}  # fmt: skip


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_columns(save, name):
    assert repr(columns(save(name, FILES[name]), KINDS)[0]) == repr(EXPECTED)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("windows.JSONL", "windows.JSONL, line 4"),
        ("list.json", "list.json, item 3"),
        ("plain.parquet", "plain.parquet, row 3"),
        ("plain.npz", "plain.npz, index 2"),
        ("untidy.xlsx", "untidy.xlsx, sheet 'data', row 7"),
    ],
)
def test_a_row_has_the_place_that_its_format_shows(save, name, place):
    table = open_table(save(name, FILES[name]), wanted=KINDS)
    assert read({"x": Field(table, "label", "labels")}).place(2) == place


def test_a_dotted_name_reaches_into_json_objects(save):
    assert column(save("a.jsonl", '{"doc": {"gold": 2}}\n{"doc": {"gold": 3}}\n'), "doc.gold", "labels") == [
        2,
        3,
    ]


def test_answers_by_id_are_a_table_of_id_and_value(save):
    found, _ = columns(save("a.json", '{"q1": "yes", "q2": "no"}'), {"id": "ids", "value": "text"})
    assert found == {"id": ["q1", "q2"], "value": ["yes", "no"]}


def test_two_likely_sheets_need_the_flag(save):
    path = save("a.xlsx", workbook(dev=[["x"], [1]], test=[["x"], [2]]))
    with pytest.raises(InputError, match=r"'dev', 'test'. Pass --sheet"):
        column(path, "x", "labels")
    with pytest.raises(InputError, match=r"no sheet 'tset'. Did you mean 'test'"):
        column(path, "x", "labels", sheet="tset")
    assert column(path, "x", "labels", sheet="Test") == column(path, "x", "labels", sheet="2") == [2]


def test_a_missing_openpyxl_is_named(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match="pip install openpyxl"):
        open_table(save("a.xlsx", FILES["plain.xlsx"]))


SCORES = np.arange(6).reshape(3, 2) / 8


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (npy(SCORES), SCORES.tolist()),
        (npy(np.asfortranarray(SCORES)), SCORES.tolist()),
        (npy(SCORES.astype(">f2")), SCORES.tolist()),
        (parquet_of(x=SCORES.tolist()), SCORES.tolist()),
        (parquet_of(x=pa.FixedSizeListArray.from_arrays(SCORES.ravel(), 2)), SCORES.tolist()),
        (npy(np.array([[3], [4]], np.uint16)), [3, 4]),
        (npy(np.array([True, False])), [1, 0]),
        (npy(np.array([b"cat", b"dog"])), ["cat", "dog"]),
        (b"[0.5, 0.5]\n[1, 0]\n", [[0.5, 0.5], [1.0, 0.0]]),
    ],
    ids=range(9),
)
def test_a_file_of_one_column_needs_no_name(save, content, expected):
    values = read({"x": Field(open_table(save("a", content)), None, "auto")})["x"]
    assert repr(np.asarray(values).tolist()) == repr(expected)


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("a\r\n\r\n b \n\n", ["a", "", " b ", ""]),
        ("a\rb\u2028c\x85d\x0ce\tf\nlast", ["a\rb\u2028c\x85d\x0ce\tf", "last"]),
        ('\ufeff"a\n{b\0\n', ['"a', "{b\0"]),
        ("小猫上\r\n\r\n".encode("utf-16"), ["小猫上", ""]),
        ("café".encode("cp1252"), ["café"]),
        ("\n", [""]),
    ],
)
@pytest.mark.usefixtures("any_size")
def test_only_lf_and_crlf_end_a_line_and_empty_lines_are_samples(save, content, lines):
    assert read({"x": Field(open_lines(save("a.txt", content)), None, "text")})["x"] == lines


def test_a_table_is_never_taken_for_line_aligned_text(save):
    def texts(name, content, **options):
        return read({"x": Field(open_lines(save(name, content), Options(**options)), None, "text")})["x"]

    assert texts("a.jsonl", '{"text": "a kite"}\n{"text": "soup"}\n') == ["a kite", "soup"]
    assert texts("a.json", '["a kite", "soup"]') == ["a kite", "soup"]
    assert texts("a.csv", 'output\n"a kite, red"\nsoup\n', header=True) == ["a kite, red", "soup"]
    assert texts("a.txt", '{"text": "a kite"}\n') == ['{"text": "a kite"}']
    with pytest.raises(InputError, match="may be a header or data"):
        texts("a.csv", "output\na kite\nsoup\n")
    with pytest.raises(InputError, match="has 2 columns"):
        texts("a.tsv", "id\toutput\n1\ta kite\n2\tsoup\n")


def test_standard_input_can_be_read_twice_and_a_small_file_needs_no_heavy_import():
    program = """
import sys
from samescore._files import *
table = open_table("-", wanted=["b"])
print([read({"b": Field(table, "b", "labels")}).place(0) for _ in "12"], {"pyarrow", "pandas"} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], input=b"a,b\n1,2\n", capture_output=True, check=True
    )
    assert done.stdout.decode().strip() == f"{['standard input, line 2'] * 2} set()"


def zipped(name, content):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, content)

    return saved_by(write)


LONG = source.MAX_LINE_BYTES + source.BLOCK_BYTES
REFUSED = {
    "objects.npy": (lambda: npy(np.array([{}], object)), "pickled objects"),
    "a.pkl": (lambda: pickle.dumps([1]), "a pickle"),
    "cut.npy": (lambda: npy(np.arange(100))[:-8], "cut short"),
    "cut.parquet": (lambda: FILES["plain.parquet"][:-8], "cut short"),
    "cut.xlsx": (lambda: FILES["plain.xlsx"][:-30], "cut short"),
    "cut.txt.gz": (lambda: gzip.compress(b"1\n" * 9000)[:-4], "cut short"),
    "cut.jsonl": (lambda: '{"x": 1}\n{"x": 2\n', "line 2, character 8: not valid JSON"),
    "cut.json": (lambda: '[\n{"x": 1},\n{"x": 2}', "line 3, character 9: not valid JSON"),
    "mixed.jsonl": (lambda: '{"x": 1}\n[2]\n', "line 2: not a JSON object"),
    "half.jsonl": (lambda: '{"x": 1}\n{"x": "\\ud83d"}\n', "line 2: .* half a character"),
    "uneven.json": (lambda: '{"1": [1, 2], "y": [1]}', "'1' has 2 but 'y' has 1 items"),
    "a.zip": (lambda: zipped("a.csv", "1"), "a zip archive"),
    "a.xls": (lambda: b"\xd0\xcf\x11\xe0\xa1", "Save it as .xlsx"),
    "lfs.parquet": (lambda: "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "long.txt": (lambda: b"1\n" + b"x" * LONG, "line 2: longer than the limit of 16 MiB"),
    "open.csv": (lambda: b'1,1\n"a,b\n' + (b"x" * 999 + b"\n") * (LONG // 900), "line 2: a cell starts"),
    "deep.jsonl": (lambda: '{"x": 1}\n{"x": ' + "[" * 100_000, "line 2: nested deeper than the limit of 64"),
    "deep.json": (lambda: "[" * 100_000, "nested deeper than the limit of 64"),
    "bomb.txt.gz": (lambda: gzip.compress((b"1" * 999 + b"\n") * 4000), "unpacks to over 1 MiB"),
    "bomb.npz": (lambda: zipped("x.npy", npy(np.zeros(500_000))), "unpacks to over 1 MiB"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_is_unsafe_damaged_or_past_a_limit_is_refused(save, monkeypatch, name):
    monkeypatch.setattr(source, "MAX_UNPACKED_BYTES", 1 << 20)
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        column(save(name, content()), "1", "text")


@pytest.mark.parametrize(("path", "message"), [("nowhere.csv", "No such file"), (".", "directory")])
def test_a_path_that_is_no_file_is_refused(path, message):
    with pytest.raises(InputError, match=message):
        open_table(path)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('{"a": 1, "b": 0, "a": 0}', "the key 'a' occurs 2 times"),
        ('{"value": {"7": 1, "7": 0}}', "the key '7' occurs 2 times"),
        ('{"columns": ["value", "value"], "data": [[1, 0]]}', "the column 'value' occurs 2 times"),
        (
            '{"columns": ["id", "value"], "data": [[1, 0], [2, 5, 1]]}',
            "item 2: 3 values, where 'columns' has 2",
        ),
    ],
)
def test_a_json_object_loses_no_value_without_a_word(save, content, problem):
    with pytest.raises(InputError, match=problem):
        column(save("a.json", content), "value", "labels")


def test_a_missing_item_of_a_json_list_is_noticed_where_the_file_is_cut(save, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 4)
    with pytest.raises(InputError, match="not valid JSON"):
        column(save("a.json", "[10,  , 2]"), 1, "labels")


@pytest.mark.parametrize("code", [0xD800, 0x110000])
def test_an_array_of_strings_that_are_not_unicode_is_damaged(save, code):
    with pytest.raises(InputError, match=r"is damaged.*not Unicode"):
        column(save("a.npy", npy(np.array([97, code], "<u4").view("<U1"))), 1, "text")


def test_an_archive_of_single_values_has_no_rows(save):
    with pytest.raises(InputError, match="has no rows"):
        read_whole(open_table(save("a.npz", saved_by(lambda file: np.savez(file, seed=3)))))


def test_parquet_columns_of_one_name_are_told_apart_by_number(save):
    table = pa.table([[1], [2], [3]], names=["x", "y", "x"])
    path = save("a.parquet", saved_by(lambda file: parquet.write_table(table, file)))
    assert columns(path, {3: "labels", 2: "labels", 1: "labels"})[0] == {1: [1], 2: [2], 3: [3]}


def test_parquet_types_are_read_alike_inside_lists(save):
    content = parquet_of(
        scores=[[Decimal("0.25"), Decimal("0.75")]],
        far=pa.array([[10**12]], pa.list_(pa.timestamp("s"))),
        pairs=pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
    )
    path = save("a.parquet", content)
    assert column(path, "scores", "numbers") == [[0.25, 0.75]]
    assert read_whole(open_table(path))["pairs"] == [[{"key": "a", "value": 1}]]
    for name in ("far", "pairs"):
        with pytest.raises(InputError, match="where a number is needed"):
            column(path, name, "numbers")


def test_names_that_no_file_can_have_are_no_files():
    with pytest.raises(InputError, match="Cannot read"):
        open_table("a\0.csv")
    header = "a long question " * 20 + ": yes or no"
    assert Column.parse(header) == Column(header)


def test_a_delimiter_that_is_not_utf_8_is_refused():
    with pytest.raises(InputError, match="one ASCII character"):
        Options(delimiter="\udca7")


def test_damaged_statistics_in_parquet_do_not_end_the_process(save):
    content = parquet_of(x=["a", "b"])
    # A column without lists has no histogram of repetition levels. This gives it one of two entries.
    sound, spoilt = b"\x19\x06\x19\x26\x00\x04", b"\x19\x26\x00\x04\x19\x06"
    assert sound in content
    with pytest.raises(InputError, match="is damaged"):
        column(save("a.parquet", content.replace(sound, spoilt)), "x", "text")


def test_a_long_text_that_parquet_stores_once_comes_in_small_blocks(save):
    repeated = pa.DictionaryArray.from_arrays(np.zeros(10**5, np.int32), ["a" * 10**5])
    path = save("a.parquet", saved_by(lambda file: parquet.write_table(pa.table({"x": repeated}), file)))
    (cells,) = next(open_table(path).blocks([0])).cells
    assert cells.nbytes < 16 << 20


def test_rows_that_a_damaged_parquet_page_hides_are_missed(save):
    content = parquet_of(x=[1, 2, 3])
    # A page's second byte is its type. The last page becomes an index page, which Arrow skips.
    place = parquet.read_metadata(io.BytesIO(content)).row_group(1).column(0).data_page_offset
    with pytest.raises(InputError, match="2 of its 3 rows can be read"):
        column(save("a.parquet", content[: place + 1] + b"\x02" + content[place + 2 :]), "x", "labels")


def test_a_parquet_page_is_held_to_its_checksum(save):
    options = {"compression": None, "use_dictionary": False, "write_page_checksum": True}
    content = saved_by(lambda file: parquet.write_table(pa.table({"x": ["a", "cat", "z"]}), file, **options))
    with pytest.raises(InputError, match="is damaged"):
        column(save("a.parquet", content.replace(b"cat", b"bat")), "x", "text")

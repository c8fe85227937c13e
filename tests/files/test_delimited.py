import csv
import gzip
import io

import pytest

from samescore._errors import InputError
from samescore._files import Field, Options, open_table, read, source
from tests.files.reading import column, columns

pytestmark = pytest.mark.usefixtures("any_size")

KINDS = {"id": "ids", "text": "text", "label": "labels", "score": "numbers"}
EXPECTED = {
    "id": [1, 2, 3, 4],
    "text": ["café, très bon", "NA", 'say "hi"', "null"],
    "label": [1, 0, 1, 0],
    "score": [0.75, 0.125, 1250.5, -0.5],
}
CLEAN = (
    'id,text,label,score\n1,"café, très bon",1,0.75\n2,NA,0,0.125\n3,"say ""hi""",1,1250.5\n4,null,0,-0.5\n'
)


def written(**dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return out.getvalue()


# For each way of saving the file: its content, and what the notes must mention.
SAVED = {
    "clean": (CLEAN, ""),
    "utf-8 with a mark": (CLEAN.encode("utf-8-sig"), ""),
    "utf-16": (written(delimiter="\t").encode("utf-16"), "--no-quotes"),
    "utf-16 without a mark": (CLEAN.encode("utf-16-be"), "UTF-16-BE"),
    "utf-32": (CLEAN.encode("utf-32"), ""),
    "windows-1252": (CLEAN.encode("cp1252"), "Windows-1252"),
    "gzip": (gzip.compress(CLEAN.encode()), ""),
    "crlf": (CLEAN.replace("\n", "\r\n"), ""),
    "cr": (CLEAN.replace("\n", "\r"), ""),
    "no final line end": (CLEAN.rstrip(), ""),
    "all quoted": (written(quoting=csv.QUOTE_ALL), ""),
    "pipes": (written(delimiter="|"), ""),
    "decimal commas": (written(delimiter=";").replace(".", ","), ""),
    "thousands points": (written(delimiter=";").replace(".", ",").replace("1250", "1.250"), ""),
    "thousands commas": (CLEAN.replace("1250.5", '"1,250.5"'), ""),
    "excel's sep line": ("sep=;\n" + written(delimiter=";"), ""),
    "spaces after commas": (CLEAN.replace(",", ", ").replace(",  ", ", "), ""),
    "title rows": ("Run 7, final\nby label\n\n" + CLEAN, "skipped 2 rows above the header on line 4"),
    "empty rows": (CLEAN.replace("\n3", "\n\n,,,\n  \n3"), "3 rows without any value, the first at line 4"),
    "a full row of commas": (CLEAN.replace("\n3", "\n,,,\n3"), "1 row without any value, at line 4"),
    "other headers": (CLEAN.replace("id,text,label", " ID,Text ,LABEL"), ""),
    "trailing commas": (CLEAN.replace("\n", ",,\n"), ""),
    "a remark after a row": (CLEAN.replace("0.125", "0.125,check this"), "extra cells at the end of 1 row"),
    "an unused last column": (CLEAN.replace("score", "score,remark"), "missing last cells of 4 rows"),
    "labels with points": (CLEAN.replace(",1,", ",1.0,").replace("NA,0", "NA,0.000e+00"), ""),
    "labels as booleans": (CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",false,"), "read as 1 and 0"),
    "typographic numbers": (CLEAN.replace("-0.5", "−0.5").replace("0.75", "０.７５"), ""),
    "two files in one": (CLEAN.replace("\n3", "\nid,text,label,score\n3"), "skipped 1 row repeating"),
    "totals": (CLEAN + "Total,,2,1250.875\n\n", "skipped the totals on line 6"),
    "a header of two lines": (CLEAN.replace("score", '"score\n"'), ""),
}


@pytest.mark.parametrize(("content", "note"), SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(save, content, note):
    found, notes = columns(save("a.csv", content), KINDS)
    assert found == EXPECTED
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('text\tlabel\n"Hi," he said\t1\n5" nail\t0\n', ['"Hi," he said', '5" nail']),
        ('text\tlabel\n"never closed\t1\nb\t0\n', ['"never closed', "b"]),
        ('text\tlabel\n"Jaws"\t1\nb\t0\nc\t0\n', ['"Jaws"', "b", "c"]),
        ('text\tlabel\n"two\nlines"\t1\n"a ""b"""\t0\n', ["two\nlines", 'a "b"']),
        ('"text"\t"label"\n"a"\t1\n"b"\t0\n', ["a", "b"]),
    ],
)
def test_a_tsv_may_have_bare_quotes_or_proper_ones(save, content, texts):
    assert column(save("a.tsv", content), "text", "text") == texts


@pytest.mark.parametrize(
    ("name", "content", "kinds", "message", "option", "settled"),
    [
        ("a.tsv", 'a\tb\n1\t"x\n2\ty"\n', {"b": "text"}, "line 2.*--no-quotes", {"quotes": False}, ['"x', 'y"']),
        ("a.tsv", 'a\tb\n1\t"x\n2\ty"\n', {"b": "text"}, "line 3.*--quotes", {"quotes": True}, ["x\n2\ty"]),
        ("a.tsv", "cat\tdog\nowl\tbee\n", {1: "text"}, "--no-header", {"header": False}, ["cat", "owl"]),
        ("a.tsv", "cat\tdog\nowl\tbee\n", {1: "text"}, "--header", {"header": True}, ["owl"]),
        ("a.csv", "0,1\n0.2,0.8\n0.6,0.4\n", {2: "numbers"}, "--header", {"header": True}, [0.8, 0.4]),
        ("a.tsv", "a\tb\n1\t1,234\n", {"b": "numbers"}, "line 2.*--decimal", {"decimal": ","}, [1.234]),
        ("a.tsv", "a\tb\n1\t1,234\n", {"b": "numbers"}, "line 2.*--decimal", {"decimal": "."}, [1234]),
        ("a.csv", "a;b\n0,5;1.234\n", {"b": "numbers"}, "line 2.*--decimal", {"decimal": ","}, [1234]),
        ("a.csv", "a,b\n1,x\n2,y,z\n", {"b": "text"}, "line 3: 3 col.*--ragged", {"ragged": True}, ["x", "y"]),
        ("a.csv", "b\n0,5\n0,25\n", {"b": "numbers"}, "line 2.*--delimiter", {"delimiter": ";"}, [0.5, 0.25]),
        ("a.csv", "b\n、空".encode("sjis"), {"b": "text"}, "line 2.*--encoding", {"encoding": "sjis"}, ["、空"]),
    ],
)  # fmt: skip
def test_an_ambiguous_file_names_the_flag_that_settles_it(
    save, name, content, kinds, message, option, settled
):
    with pytest.raises(InputError, match=message):
        columns(save(name, content), kinds)
    assert list(columns(name, kinds, **option)[0].values()) == [settled]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\na,1\nb\nc,0\n", "a.csv, line 3: column 'label' is missing: 1 column, where the header has 2."),
        ("text,label\na,1\nb, c,0\n", "a.csv, line 3: 3 columns, where the header has 2."),
        ("text,label\na,1\nb,0,5\n", "a.csv, line 3: 3 columns"),
        ('Title\n\ntext,label\n"a\nb",1\n\nc,n/a\n', "a.csv, line 7: column 'label' is 'n/a', where a number is"),
        ("text,label\na,1\nb,NaN\nc,1\n", "line 3: column 'label' is 'NaN'"),
        ("text,label\na,1\nb,1_0\n", "line 3: column 'label' is '1_0'"),
        ("text,label\na,\x1b[31m\n", r"is '\\x1b\[31m'"),
        ('text,label\na,1\n"b, c,1\nd,0\n', "line 3: a cell starts with a quote but does not end with one"),
        ("text,labels\na,1\n", "no column 'label'. Did you mean 'labels'"),
        ("Label,LABEL\n1,1\n", "columns 1 and 2 are each named 'label'"),
        ("1,2\n1,3\n", "it has 2 columns and no header"),
        ("text,label\n", "a.csv has no rows of data"),
        ("\n \n", "a.csv is empty"),
        ("```csv\nlabel\n1\n```\n", "code fence"),
        ("label\né\n".encode() + b"\xff\n", "line 3: not valid utf-8"),
    ],
)  # fmt: skip
def test_a_fault_is_reported_with_its_place(save, content, message):
    with pytest.raises(InputError, match=message):
        column(save("a.csv", content), "label", "numbers")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_may_start_with_a_character_that_holds_the_byte_of_a_line_end(save, encoding):
    assert column(save("a.csv", "上一\n火星\n".encode(encoding)), "上一", "text") == ["火星"]


def test_another_code_page_is_read_as_windows_1252_with_a_note_that_names_the_flag(save):
    path = save("a.csv", "b\nнебо".encode("cp1251"))
    assert "read as Windows-1252; --encoding" in columns(path, {"b": "text"})[1]
    assert columns(path, {"b": "text"}, encoding="cp1251") == ({"b": ["небо"]}, "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("text", ["“a”", "üÜ ÄÖß", "€5", "\x1b[31m é", "é"])
def test_the_first_accent_may_come_late_and_be_cut_in_two(save, monkeypatch, text, encoding):
    monkeypatch.setattr(source, "BLOCK_BYTES", 16)
    texts = ["plain"] * 4 + ["abcd" + text]
    assert column(save("a.csv", "\n".join(["bb", *texts]).encode(encoding)), "bb", "text") == texts


def test_rows_know_their_lines_past_titles_empty_rows_and_cells_of_several_lines(save):
    table = open_table(save("a.csv", 'Title\nx,y\n"a\n\nb",1\n\nc,0\nd,1\n'), wanted=["y"])
    chunk = read({"y": Field(table, "y", "labels")})
    assert [chunk.place(row) for row in range(3)] == ["a.csv, line 3", "a.csv, line 7", "a.csv, line 8"]


@pytest.mark.parametrize(
    "content",
    ["guess,truth\n1,1\n0,1\n", "Results\n\nguess,truth\n1,1\n0,1\n", "1,1\n0,1\n", "1;1,5\n0;2,5\n"],
)
def test_a_column_named_by_number_reads_the_same_with_and_without_a_header(save, content):
    found, notes = columns(save("a.csv", content), {"1": "labels"})
    assert found == {"1": [1, 0]}
    assert "header" in notes


def test_extra_cells_are_let_through_only_while_the_labels_are_in_their_columns(save):
    rows = "text,label\na,cat\nb,dog\nc,cat\n"
    found, notes = columns(save("a.csv", rows + "d,dog,check this\n"), {"label": "labels"})
    assert found == {"label": ["cat", "dog", "cat", "dog"]}
    assert "extra cells at the end of 1 row, at line 5" in notes
    with pytest.raises(InputError, match="line 5: 3 columns"):
        column(save("a.csv", rows + "a good,dog,cat\n"), "label", "labels")


def test_a_declared_header_is_found_below_a_title(save):
    assert column(save("a.csv", "Run 7\nword,kind\nowl,bird\n"), 2, "text", header=True) == ["bird"]


def test_a_table_of_one_column_keeps_its_punctuation_and_its_empty_cell(save):
    content = 'text\nwait; see\n""\nyes; no\nup; down\n'
    assert column(save("a.csv", content), "text", "text") == ["wait; see", "", "yes; no", "up; down"]


@pytest.mark.parametrize("option", [{"delimiter": "::"}, {"encoding": "rot13"}, {"decimal": ";"}])
def test_a_bad_option_is_refused_by_its_flag(option):
    with pytest.raises(InputError, match=f"--{next(iter(option))}"):
        Options(**option)

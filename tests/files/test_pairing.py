import json

import numpy as np
import pytest

from samescore._errors import InputError, RowError
from samescore._files import Field, open_lines, open_table, read, source, stream


def pair(save, predictions, targets):
    return {
        "prediction": Field(open_table(save("p.csv", predictions), wanted=["id", "p"]), "p", "auto"),
        "target": Field(open_table(save("t.csv", targets), wanted=["id", "t"]), "t", "labels"),
    }


def test_files_whose_blocks_differ_in_size_stay_in_step(save, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 64)
    short = open_lines(save("a.txt", "".join(f"{n}\n" for n in range(200))))
    long = open_table(save("b.jsonl", "".join(f'{{"number": {n}}}\n' for n in range(200))))
    chunks = list(stream({"a": Field(short, None, "labels"), "b": Field(long, "number", "labels")}))
    assert len(chunks) > 20
    for chunk in chunks:
        assert (
            chunk["a"].tolist() == chunk["b"].tolist() == list(range(chunk.start, chunk.start + len(chunk)))
        )


@pytest.mark.parametrize("counts", [(997, 1998), (1998, 997), (0, 3)])
def test_unequal_line_counts_are_an_error_that_gives_both(save, monkeypatch, counts):
    monkeypatch.setattr(source, "BLOCK_BYTES", 256)
    fields = {str(n): Field(open_lines(save(f"{n}.txt", "a\n" * n)), None, "text") for n in counts}
    few, many = sorted(counts)
    with pytest.raises(InputError, match=f"{few}.txt has {few} lines, but {many}.txt has {many:,}"):
        read(fields)


def test_unequal_row_counts_mention_the_skipped_rows_and_the_id_flag(save):
    with pytest.raises(InputError, match=r"p.csv has 2 rows, but t.csv has 3.*--id.*skipped 1 row"):
        read(pair(save, "p\n1\n\n0\n", "t\n1\n1\n0\n"))


@pytest.mark.parametrize("spell", ["{}", "{}.0", "q{}"])
def test_a_join_pairs_rows_by_id_and_keeps_their_places(save, monkeypatch, spell):
    monkeypatch.setattr(source, "BLOCK_BYTES", 256)
    ids, shuffled = (np.random.default_rng(seed).permutation(300).tolist() for seed in (0, 1))
    first = open_table(
        save("p.csv", "id,p\n" + "".join(f"{spell.format(n)},{n}\n" for n in ids)), wanted=["id"]
    )
    rows = [{"ID": f"q{n}" if "q" in spell else n, "t": n, "refs": ["a", str(n)]} for n in shuffled]
    second = open_table(save("t.jsonl", "\n".join(map(json.dumps, rows))))
    fields = {
        "prediction": Field(first, "p", "auto"),
        "target": Field(second, "t", "labels"),
        "references": Field(second, "refs", "references"),
    }
    chunk = read(fields, join="id")
    assert chunk["prediction"].tolist() == chunk["target"].tolist() == ids
    assert chunk["references"] == [["a", str(n)] for n in ids]
    assert chunk.place(17) == "p.csv, line 19"
    restated = chunk.restate(RowError("target", 17, "is too large.", "Pass mask=."))
    assert str(restated) == f"t.jsonl, line {shuffled.index(ids[17]) + 1}: target is too large."


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ("1 2", "t.csv lacks 1 id that p.csv has: 3."),
        ("1 2 3 4 5", "p.csv lacks 2 ids that t.csv has: 4, 5."),
        ("1 2 03", "t.csv lacks 1 id that p.csv has: '3'. p.csv lacks 1 id that t.csv has: '03'."),
        ("1 2 3 2.0", "t.csv, line 5: id 2 is already on line 3."),
        ("1  3", "t.csv, line 3: column 'id' is empty"),
    ],
)
def test_missing_and_repeated_ids_are_reported(save, ids, message):
    targets = "id,t\n" + "".join(f"{key},1\n" for key in ids.split(" "))
    with pytest.raises(InputError, match=message):
        read(pair(save, "id,p\n1,1\n2,1\n3,1\n", targets), join="id")


@pytest.mark.parametrize(("ending", "said"), [("\n \r\n", "ends in 2 blank lines"), ("\nc", "every file.$")])
def test_unequal_line_counts_point_out_blank_lines_at_the_end(save, ending, said):
    paths = save("a.txt", "a\nb\n" + ending), save("b.txt", "a\nb\n")
    with pytest.raises(InputError, match=said):
        read({path: Field(open_lines(path), None, "text") for path in paths})


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(("ids", "noted"), [((2, 1), True), ((1.0, 2.0), False)])
def test_pairing_in_order_against_the_ids_gets_a_note(save, ids, noted):
    fields = pair(save, "ID,p\n{},1\n{},0\n".format(*ids), "id,t\n1,0\n2,1\n")
    read(fields)
    assert ("pass --id id" in " ".join(fields["target"].table.notes)) == noted

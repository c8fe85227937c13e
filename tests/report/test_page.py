"""`samescore report`: which folders it reads, and what it puts in the page."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binomtest

from samescore._report.document import TableColumn
from samescore._report.leaderboard import boards_of
from samescore._report.reading import read_document
from samescore._report.sample_selection import select_samples
from samescore._report.saved_samples import Table
from tests.report.folders import FORMAT_1, document, write_csv

LABELS = ["--prediction", "p", "--target", "t", "--metrics", "accuracy", "--out", "out"]


@pytest.fixture
def stored(samescore):
    """A copy of a folder that an earlier release wrote. It is never written anew: later ones must read it."""
    return Path(shutil.copytree(FORMAT_1, "out"))


def test_a_folder_of_format_1_opens(samescore, stored):
    assert samescore("report", "out").out == "out/report.html\n"
    page = (stored / "report.html").read_text("utf-8")
    for part in (
        "Overview",
        "Failed jobs",
        "out of memory",
        "By topic",
        "Against small",
        "Reliability",
        "kite",
    ):
        assert part in page
    assert not re.search(r'(?:href|src)="[^#]|url\(|@import|https?:', page)


def test_what_json_prints_makes_a_page_without_samples(samescore):
    write_csv("a.csv", p=[1, 0], t=[1, 1])
    Path("results.json").write_text(samescore("score", "a.csv", *LABELS[:-2], "--json").out)
    assert samescore("report", ".").status == 0
    assert "0.5000" in Path("report.html").read_text("utf-8")


def test_failures_alone_make_a_page(samescore, stored):
    (stored / "results.json").write_text(json.dumps(document() | {"results": []}))
    assert samescore("report", "out").status == 0
    assert "out of memory" in (stored / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "results.json is damaged"),
        (lambda text: "[" * 100_000, "results.json is damaged"),
        (lambda text: "[]", "has no format number"),
        (lambda text: '{"format": 1, "results": []}', "did not finish"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2"),
        (lambda text: text.replace('"count"', '"counts"'), "damaged at results.0.count"),
        (lambda text: text.replace('"classes": 3', f'"classes": {10**400}'), "plots.roc.classes"),
        (lambda text: text.replace('"points": [[0.0', '"points": [[1e308'), "curves.0.points.0.0"),
        (lambda text: text.replace('"samples/', '"../'), "damaged at results.0.samples.file"),
        (lambda text: text.replace('"name": "id"', '"name": "key"'), "has no column"),
        (lambda text: text.replace('"role": "input"', '"role": "score"'), "is damaged"),
    ],
)
def test_damaged_results_get_a_clear_error(samescore, stored, change, message):
    path = stored / "results.json"
    path.write_text(change(path.read_text()))
    assert samescore("report", "out").is_refused_with(message)


def test_the_largest_scores_have_a_place_on_their_bars(samescore, stored):
    changed = document()
    for result, loss in zip(changed["results"], (1.7e308, -1.7e308), strict=False):
        result["scores"]["log_loss"] = loss
    (stored / "results.json").write_text(json.dumps(changed))
    assert samescore("report", "out").status == 0
    assert not re.search(r'="[^"]*\b(nan|inf)\b', (stored / "report.html").read_text("utf-8"))


def test_missing_and_damaged_files_are_named(samescore, stored):
    assert samescore("report", "nowhere").is_refused_with("nowhere is not a folder")
    assert samescore("report", "out/samples").is_refused_with("has no results.json")
    table = min(stored.glob("samples/*.parquet"))
    table.write_bytes(table.read_bytes()[:-9])
    assert samescore("report", "out").is_refused_with(f"{table} is damaged")
    table.unlink()
    assert samescore("report", "out").is_refused_with(f"Cannot read {table}")
    assert not (stored / "report.html").exists()


def marks(samescore, rights, *more):
    for right in rights:
        write_csv(f"r{right}.csv", p=[1] * right + [0] * (40 - right), t=[1] * 40)
    samescore("score", *(f"r{right}.csv" for right in rights), *LABELS, *more)
    (board,) = boards_of(read_document(Path("out")).results)
    return [(row.model, row.cells[0].mark) for row in board.leaderboard]


def test_only_significant_differences_from_the_baseline_are_marked(samescore):
    found = marks(samescore, [5, 20, 22, 35], "--baseline", "r20.csv")
    assert found == [("r35", "win"), ("r22", ""), ("r20", ""), ("r5", "loss")]


def test_without_a_baseline_the_best_wins_only_by_beating_all(samescore):
    assert marks(samescore, [5, 33, 35]) == [("r35", ""), ("r33", ""), ("r5", "loss")]
    assert marks(samescore, [5, 25, 35]) == [("r35", "win"), ("r25", "loss"), ("r5", "loss")]
    assert document()["results"][2]["leads"]["accuracy"]["p_value"] == pytest.approx(binomtest(0, 10).pvalue)


def test_lower_is_ranked_first_where_it_is_better_and_other_targets_are_another_board(samescore):
    for name, (p, t) in {"far": (9, 1), "near": (2, 1), "other": (5, 5)}.items():
        write_csv(f"{name}.csv", p=[p, p], t=[t, t])
    samescore("score", "far.csv", "near.csv", "other.csv", *LABELS[:4], "--metrics", "mae", "--out", "out")
    boards = boards_of(read_document(Path("out")).results)
    assert [[each.model for each in board.results] for board in boards] == [["near", "far"], ["other"]]


def test_a_page_without_room_for_all_keeps_the_worst_and_the_disputed():
    roles = {"id": "id", "prediction": "prediction", "loss": "score"}
    columns = [
        TableColumn(name=name, title=name, role=role, higher_is_better=False) for name, role in roles.items()
    ]
    loss = np.random.default_rng(0).permutation(5000) / 5000
    loss[17] = np.inf
    ours = pa.table({"id": range(5000), "prediction": ["same"] * 5000, "loss": loss})
    easy = int(loss.argmin())
    theirs = ours.set_column(1, "prediction", [["other" if row == easy else "same" for row in range(5000)]])
    shuffled = theirs.take(np.arange(5000)[::-1])
    found, _ = select_samples([Table("ours", columns, ours), Table("theirs", columns, shuffled)], room=10_000)
    kept = list(map(int, found["columns"][found["ids"]]["rows"]))
    assert len(kept) < 1000
    assert {easy, *np.argsort(-loss)[:50].tolist()} <= set(kept)
    assert (found["total"], found["disputed"]) == (5000, {"0 1": 1})
    assert found["columns"][found["models"][1]["prediction"]]["rows"][kept.index(easy)] == "other"
    assert found["models"][1]["scores"][0][kept.index(17)] == "Infinity"


def test_systems_that_cannot_be_paired_are_saved_untested(samescore):
    write_csv("a.csv", key=["a", "b"], p=[1, 1], t=[1, 1])
    write_csv("b.csv", key=["c", "d"], p=[0, 1], t=[1, 1])
    assert samescore("score", "a.csv", "b.csv", "--id", "key", *LABELS).status == 0
    assert samescore("report", "out").status == 0
    assert "No paired tests were run." in Path("out/report.html").read_text("utf-8")

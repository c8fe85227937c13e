"""A suite's summary in the terminal, in its three files and on the page."""

import csv
import html
import io
import json
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from samescore._report import terminal
from samescore._report.formats import as_csv, as_latex, as_markdown, summary_files
from samescore._report.page import page_of
from samescore._report.reading import parse_document
from samescore._report.summary import show_summary
from tests.report.folders import FORMAT_1, HOSTILE, write_csv


def result(model, dataset, notes=(), **scores):
    return {
        "model": model,
        "dataset": dataset,
        "version": "15dad7",
        "mode": "generation",
        "count": 10,
        "scores": scores,
        "intervals": {key: [score - 1, score + 1] for key, score in scores.items() if score is not None},
        "higher_is_better": {"bleu": True, "ter": False},
        "devices": {"predict": "cuda:0", "score": "cpu"},
        "notes": list(notes),
    }


def group(model, pooled, mean):
    fields = {"model": model, "group": "wmt", "datasets": ["de", "fr"], "version": "abcdef", "count": 20}
    return fields | {"pooled": {"bleu": pooled}, "mean": {"bleu": mean}, "notes": []}


def failure(model, dataset, error="RuntimeError: no room\nwhile loading"):
    return {"model": model, "dataset": dataset, "stage": "predict", "error": error, "log": "logs/1.log"}


SUITE = {
    "format": 1,
    "results": [
        result("a", "de", ["2 inputs were cut."], bleu=100 / 3, ter=None),
        result("a", "fr", bleu=20.0),
        result("b", "de", ["2 inputs were cut."], bleu=40.0, ter=50.0),
        result("c", "de", ["2 inputs were cut."], bleu=11.0, ter=70.0),
        result("c", "fr", bleu=13.0),
    ],
    "groups": [group("a", 25.0, 80 / 3), group("c", 12.5, 12.0)],
    "failures": [failure("b", "fr"), failure("a", "uk")],
}
ROUNDED = [
    ["dataset", "version", "metric", "mode", "a", "b", "c"],
    ["de", "15dad7", "bleu", "generation", "33.33", "40.00", "11.00"],
    ["de", "15dad7", "ter", "generation", "undefined", "50.00", "70.00"],
    ["fr", "15dad7", "bleu", "generation", "20.00", "failed", "13.00"],
    ["uk", "", "", "", "failed", "", ""],
    ["wmt", "abcdef", "bleu", "pooled", "25.00", "failed", "12.50"],
    ["wmt", "abcdef", "bleu", "mean", "26.67", "failed", "12.00"],
]


@pytest.fixture
def shown(capsys, monkeypatch):
    def run(document, width=1000):
        original = terminal.Screen.__init__

        def of_width(screen):
            original(screen)
            screen._console.width = width

        with monkeypatch.context() as patch:
            patch.setattr(terminal.Screen, "__init__", of_width)
            show_summary(parse_document({"format": 1} | document))
        return capsys.readouterr().out

    return run


def write_summary(folder, document):
    for name, content in summary_files(parse_document({"format": 1} | document)).items():
        (folder / name).write_bytes(content)


def csv_in(folder):
    with (folder / "summary.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def rendered(folder):
    return (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render((folder / "summary.md").read_text())
    )


def cells_in(page):
    return [
        [
            " ".join(html.unescape(re.sub("<.*?>", "", cell)).split())
            for cell in re.findall(r"(?s)<t[hd]\b.*?>(.*?)</t[hd]>", row)
        ]
        for row in re.findall(r"(?s)<tr.*?</tr>", page)
    ]


def test_the_terminal_has_the_table_the_devices_the_notes_and_the_failures(shown):
    text = shown(SUITE)
    lines = re.sub(r"\[.*?\]", "", text).splitlines()[:7]
    assert [line.split() for line in lines] == [list(filter(None, row)) for row in ROUNDED]
    for part in (
        "Devices: predict on cuda:0, score on cpu\n",
        "Note for de: 2 inputs were cut.\n",
        "Failed: b on fr, at the stage predict\n  RuntimeError: no room\n  while loading\n  Log: logs/1.log\n",
    ):
        assert part in text
    assert "33.33 [32.33, 34.33]" in text


def test_many_models_and_metrics_keep_their_intervals_at_80_columns(shown):
    keys = {f"metric_{number}": 100 * number for number in range(1, 6)}
    results = [
        result(
            f"organisation/model-{number}", "de", **{key: base + number + 0.25 for key, base in keys.items()}
        )
        for number in range(12)
    ]
    tables = shown({"results": results}, 80).partition("Samples")[0]
    assert max(map(len, tables.splitlines())) <= 80
    for score in (each for one in results for each in one["scores"].values()):
        assert f"{score:.2f} [{score - 1:.2f}, {score + 1:.2f}]" in tables


def test_each_format_has_the_intervals():
    document = parse_document(SUITE)
    page = MarkdownIt("commonmark").enable("table").render(as_markdown(document))
    assert cells_in(page)[1][4:] == ["33.33 [32.33, 34.33]", "40.00 [39.00, 41.00]", "11.00 [10.00, 12.00]"]
    rows = list(csv.DictReader(io.StringIO(as_csv(document))))
    assert [float(rows[0][name]) for name in ("score", "low", "high")] == [100 / 3, 100 / 3 - 1, 100 / 3 + 1]
    assert [row["score"] for row in rows if row["dataset"] == "fr"] == ["20.0", "failed", "13.0"]
    assert r"de & ter & undefined & \textbf{50.00} {\scriptsize [49.00, 51.00]} & 70.00 {" in as_latex(
        document
    )


def test_files_that_hold_the_same_targets_share_a_row():
    results = [
        result(name, f"{name}.csv", bleu=bleu) | {"mode": "score"} for name, bleu in [("a", 20), ("b", 30)]
    ]
    document = parse_document({"format": 1, "results": results})
    assert r"a.csv, b.csv & bleu & 20.00 {\scriptsize [19.00, 21.00]} & \textbf{30.00}" in as_latex(document)
    assert "| 20.00 [19.00, 21.00] | 30.00 [29.00, 31.00] |" in as_markdown(document)
    (row,) = json.loads(summary_files(document)["summary.json"])["rows"]
    assert (row["dataset"], row["scores"]) == ("a.csv, b.csv", {"a": 20, "b": 30})


def test_users_text_stays_text_in_latex():
    names = [r"\input{/etc/passwd}", "a&b%c#d$e$_f", "[3cm]", "*x^^5cy~", "a--b''c", "}{<|>"]
    document = parse_document(
        {"format": 1, "results": [result("m", name, ["a\nb"], bleu=1.0) for name in names]}
    )
    lines = as_latex(document).splitlines()
    cells = [line.partition(" & ")[0] for line in lines[4 : 4 + len(names)]]
    ours = r"\\text(backslash|asciicircum|asciitilde|less|greater|bar)\{\}|\\[#$%&_{}]|\{[][*]?\}"
    assert [cell for cell in cells if set(re.sub(ours, "", cell)) & set("\\#$%&_{}^~[]*<>|")] == []
    assert cells[1] == r"a\&b\%c\#d\$e\$\_f"
    assert all(line.startswith("%") for line in lines[lines.index(r"\end{tabular}") + 2 :])


def test_the_files_hold_the_same_table_and_keep_every_bit(tmp_path):
    write_summary(tmp_path, SUITE)
    assert cells_in(rendered(tmp_path)) == ROUNDED
    table = csv_in(tmp_path)
    assert [[f"{float(cell):.2f}" if "." in cell else cell for cell in row] for row in table] == ROUNDED
    assert (float(table[1][4]), float(table[6][4])) == (100 / 3, 80 / 3)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["format"], summary["models"], summary["failures"]) == (
        1,
        ["a", "b", "c"],
        SUITE["failures"],
    )
    assert [[row[name] or "" for name in ROUNDED[0][:4]] for row in summary["rows"]] == [
        row[:4] for row in ROUNDED[1:]
    ]
    assert summary["rows"][0]["scores"] == {"a": 100 / 3, "b": 40.0, "c": 11.0}
    assert summary["rows"][1]["scores"]["a"] is None
    assert [row["failed"] for row in summary["rows"]] == [[], [], ["b"], ["a"], ["b"], ["b"]]


def test_scores_of_other_versions_never_share_a_row(tmp_path):
    results = [result("a", "de", bleu=1.0), result("b", "de", bleu=2.0) | {"version": "other"}]
    write_summary(tmp_path, {"results": results})
    assert [row[1:2] + row[4:] for row in csv_in(tmp_path)[1:]] == [
        ["15dad7", "1.0", ""],
        ["other", "", "2.0"],
    ]


@pytest.mark.parametrize("failures", [[], [failure("a", "de")]])
def test_a_summary_needs_no_result(shown, tmp_path, failures):
    document = {"results": [], "failures": failures}
    write_summary(tmp_path, document)
    assert csv_in(tmp_path)[1:] == [["de", "", "", "", "failed"]] * len(failures)
    assert ("no room" in shown(document)) == bool(failures)


def test_users_text_stays_text(shown, tmp_path):
    names = [*HOSTILE[:-2], "a|b\\|c", "**x** _y_ ~~z~~ `w`", "[bold]x[/bold](y)", "exact_match", "ending\\"]
    results = [result(name, name, [name], **{name: 1.0}) for name in names]
    document = {"results": results, "failures": [failure("\x1b[2J\n# \udcff", "de", "```\n<b>\x1b[2J")]}
    write_summary(tmp_path, document)
    page = rendered(tmp_path)
    assert set(re.findall(r"<(\w+)", page)) == {
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "p",
        "pre",
        "code",
    }
    header, *rows = cells_in(page)
    assert header[4:-1] == [row[0] for row in rows[:-1]] == [row[2] for row in rows[:-1]] == names
    assert not [cell for row in csv_in(tmp_path) for cell in row if cell.startswith("=")]
    text = shown(document)
    assert "\x1b" not in text
    assert all(name in text for name in names)


def test_a_stored_run_is_summarised_with_its_slices_and_without_heavy_imports():
    code = f"""
import pathlib, sys
from samescore._report.reading import read_document
from samescore._report.summary import show_summary
show_summary(read_document(pathlib.Path({str(FORMAT_1)!r})))
assert not {{"numba", "pyarrow", "torch", "samescore.metrics"}} & set(sys.modules)
"""
    text = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert re.search(rf"tickets.csv +chat \(11\) +accuracy +{6 / 11:.4f} \[.*\] +{10 / 11:.4f}", text)


def test_a_result_prints_the_same_from_its_json(samescore, capsys):
    write_csv("a.csv", p=[1, 1, 1, 1], t=[1, 0, 1, 1], topic=list("xxyy"))
    write_csv("b.csv", p=[1, 0, 0, 1], t=[1, 0, 1, 1], topic=list("xxyy"))
    flags = ["--prediction", "p", "--target", "t", "--metrics", "accuracy,mcc,confusion", "--by", "topic"]
    for files in (["a.csv"], ["a.csv", "--baseline", "b.csv"]):
        direct = samescore("score", *files, *flags).out
        terminal.show(parse_document(json.loads(samescore("score", *files, *flags, "--json").out)).results, 1)
        assert "undefined" in direct
        assert capsys.readouterr().out == direct


def test_the_page_has_the_groups_and_the_datasets_on_which_all_failed(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(SUITE))
    page = page_of(tmp_path)
    overview, groups = (
        re.search(rf'(?s)id="{name}".*?</section>', page)[0] for name in ("overview", "groups")
    )
    assert "3 datasets" in page
    assert "So the group <b>wmt</b> has no score for b." in page.partition('id="overview"')[0]
    assert cells_in(overview)[-1] == ["uk", "failed", "", ""]
    assert cells_in(groups)[1:] == [
        ["wmt 20 samples in de, fr"],
        ["bleu ↑ pooled", "25.00", "12.50", "failed"],
        ["bleu ↑ mean", "26.67", "12.00", "failed"],
    ]
    assert re.findall(r'best">(.*?)<', groups) == ["25.00", "26.67"]

"""What `--out` writes, and where it refuses to."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from pyarrow import parquet

import samescore as ss
from samescore._report.build import build_document
from samescore._report.document import TABLE, Run
from samescore._report.entry import Entry
from samescore._report.folder import save_results, table_name
from samescore._report.page import page_of
from samescore._report.samples import SampleTable
from samescore._specs import resolve
from tests.catalogue import all_cases
from tests.metrics.detection.test_files import small, written
from tests.report.folders import HOSTILE, csv_rows, document, logits_for, table, write_csv, write_lines

LABELS = ["--prediction", "p", "--target", "t", "--metrics", "accuracy"]
REFERENCES = ["the cat sat on the mat", "good morning", "a dog barks at the moon all night", "it rains"]
OUTPUTS = ["the cat sat on a mat", "good morning", "", "it snows"]

MODELS = """
import numpy as np
import samescore as ss

def halves(batch):
    return np.array([[len(text) % 2, 0.5] for text in batch["text"]], np.float32)

class Length(ss.Scorer):
    name = "length"

    def load(self, device):
        pass

    def score(self, prediction, target, inputs):
        return [float(len(text)) for text in prediction]
"""


@pytest.fixture
def labels(samescore):
    write_csv("a.csv", p=[1, 0, 1, 1], t=[1, 1, 1, 0])
    return lambda *more: samescore("score", "a.csv", *LABELS, *more)


def test_the_folder_holds_the_json_document_and_how_it_was_made(labels):
    printed = labels("--json").result
    assert labels("--json", "--out", "new/out").result == printed
    stored = document("new/out")
    (result,) = stored["results"]
    assert {key: result[key] for key in printed} == printed
    assert list(result["seconds"]) == ["score", "intervals"]
    assert stored["run"]["command"][-2:] == ["--out", "new/out"]
    assert (stored["format"], stored["run"]["workers"]) == (1, 1)
    assert stored["run"]["versions"]["numpy"] == np.__version__
    metadata = parquet.read_schema(Path("new/out", result["samples"]["file"])).metadata
    assert json.loads(metadata[b"samescore"])["format"] == 1


def test_samples_keep_the_order_of_the_dataset_and_not_of_their_ids(samescore):
    write_csv("gold.csv", key=["z", "a", "m"], t=[1.0, 2.0, 3.0], part=["x", "y", "x"], w=[1, 2, 3])
    write_csv("guess.csv", key=["a", "m", "z"], p=[2.5, 3.0, 5.0])
    flags = ["--id", "key", "--prediction", "p", "--target", "t", "--by", "part", "--weight", "w"]
    samescore("score", "guess.csv", "--references", "gold.csv", *flags, "--metrics", "mae", "--out", "out")
    assert table() == {
        "id": ["z", "a", "m"],
        "part": ["x", "y", "x"],
        "prediction": [5.0, 2.5, 3.0],
        "target": [1.0, 2.0, 3.0],
        "weight": [1.0, 2.0, 3.0],
        "mae": [4.0, 0.5, 0.0],
    }


def test_each_line_has_sacrebleus_sentence_scores(samescore):
    for name, lines in {"out.txt": OUTPUTS, "ref.txt": REFERENCES, "src.txt": "abcd"}.items():
        write_lines(name, lines)
    flags = ["--references", "ref.txt", "--source", "src.txt", "--no-intervals", "--out", "out"]
    samescore("score", "out.txt", "--metrics", "bleu,chrf", *flags)
    found = table()
    assert (found["source"], found["prediction"], found["target"]) == (list("abcd"), OUTPUTS, REFERENCES)
    for key, oracle in {"bleu": sacrebleu.sentence_bleu, "chrf": sacrebleu.sentence_chrf}.items():
        expected = [oracle(ours, [theirs]).score for ours, theirs in zip(OUTPUTS, REFERENCES, strict=True)]
        assert found[key] == pytest.approx(expected)


def test_batches_by_length_go_back_into_the_order_of_the_file(samescore):
    Path("models.py").write_text(MODELS)
    write_lines("out.txt", OUTPUTS)
    write_lines("ref.txt", REFERENCES)
    flags = ["--references", "ref.txt", "--batch-size", 3, "--device", "cpu", "--out", "out"]
    samescore("score", "out.txt", "--metrics", "models.py:Length", *flags)
    assert table() == {
        "id": [0, 1, 2, 3],
        "prediction": OUTPUTS,
        "target": REFERENCES,
        "length": [20, 12, 0, 8],
    }


@pytest.fixture
def model(samescore):
    Path("models.py").write_text(MODELS)
    texts = ["x" * (1 + number * 7 % 11) for number in range(23)]
    write_csv("data.csv", text=texts, label=[1] * 23)
    flags = [
        "--data",
        "data.csv",
        "--input",
        "text",
        "--target",
        "label",
        "--batch-size",
        4,
        "--device",
        "cpu",
    ]
    return texts, lambda *more: samescore("run", "--model", "models.py:halves", *flags, *more)


def test_run_saves_inputs_and_predictions(model):
    texts, run = model
    run("--out", "out", "--no-intervals")
    found = table()
    assert found["text"] == texts
    assert found["prediction"] == [[len(text) % 2, 0.5] for text in texts]
    assert found["accuracy"] == found["predicted"] == [1 - len(text) % 2 for text in texts]
    assert list(document()["results"][0]["seconds"]) == ["predict", "score", "intervals"]


def test_without_named_inputs_a_functions_other_text_columns_are_saved(samescore):
    Path("models.py").write_text(MODELS)
    write_csv("data.csv", size=[3, 4], text=["a", "bb"], label=["no", "yes"])
    flags = ["--data", "data.csv", "--target", "label", "--device", "cpu", "--out", "out"]
    samescore("run", "--model", "models.py:halves", "--metrics", "accuracy(classes=['no','yes'])", *flags)
    assert list(table())[:3] == ["id", "text", "prediction"]
    assert table()["predicted"] == ["no", "yes"]


@pytest.mark.slow
def test_any_number_of_workers_writes_the_same_tables(samescore, model):
    write_lines("out.txt", [f"word {number % 7} {number % 5}" for number in range(3000)])
    write_lines("ref.txt", [f"word {number % 7} {number % 3}" for number in range(3000)])

    def score(*more):
        return samescore("score", "out.txt", "--references", "ref.txt", "--metrics", "wer", *more)

    for command in (model[1], score):
        assert command("--out", "one").status == command("--out", "many", "--workers", 3).status == 0
        assert table("one") == table("many")
        assert csv_rows("one") == csv_rows("many")
        assert document("many")["run"]["workers"] == 3


def test_parquet_is_exact_and_a_spreadsheet_runs_nothing(samescore):
    texts = [*HOSTILE, "@SUM(A1)", "-1.5", "naïve 猫", "two\nlines"]
    write_csv("a.csv", p=texts, t=texts, **{"=cmd": texts})
    flags = ["--prediction", "p", "--target", "t", "--input", "x==cmd", "--by", "=cmd"]
    samescore("score", "a.csv", *flags, "--metrics", "exact_match", "--out", "out")
    assert table()["prediction"] == table()["x"] == texts
    quoted = [f"'{text}" if text[0] in "=@" else text for text in texts]
    assert [row["prediction"] for row in csv_rows()] == quoted
    assert "'=cmd" in csv_rows()[0]
    assert next(Path("out/samples").glob("*.csv")).read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_slice_cannot_hide_a_column_of_its_name(samescore):
    write_csv("a.csv", p=[1, 0], t=[1, 1], id=["a", "b"], accuracy=["c", "d"])
    samescore("score", "a.csv", *LABELS, "--by", "id", "--by", "accuracy", "--out", "out")
    found = table()
    assert [found[name] for name in ("id", "id_", "accuracy", "accuracy_")] == [
        [0, 1],
        ["a", "b"],
        [1, 0],
        ["c", "d"],
    ]


def test_long_lists_of_scores_stay_out_of_the_csv(samescore):
    target = np.arange(5)
    np.save("p.npy", logits := logits_for(target, 101, 9))
    np.save("t.npy", target)
    samescore("score", "p.npy", "--references", "t.npy", "--metrics", "accuracy", "--out", "out")
    assert table()["prediction"] == logits.tolist()
    assert list(csv_rows()[0]) == ["id", "target", "predicted", "expected", "accuracy"]


def test_metrics_of_all_samples_together_still_show_the_worst(samescore):
    write_csv("a.csv", p=[1.0, 5.0, 2.5], t=[1.0, 2.0, 3.0])
    samescore("score", "a.csv", *LABELS[:4], "--metrics", "pearson", "--no-intervals", "--out", "out")
    assert table()["error"] == [0, 3, 0.5]


@pytest.mark.slow
def test_detections_are_saved_without_their_boxes(samescore, tmp_path):
    results, annotations = written(tmp_path, *small())
    ran = samescore("score", results, "--references", annotations, "--metrics", "coco", "--out", "out")
    assert ran.status == 0, ran.err
    assert list(table()) == ["id"]
    assert '<section class="samples">' not in page_of(Path("out"))


def test_names_make_safe_and_distinct_files():
    names = [*HOSTILE, "../../x", "CON", "a/b", "a_b", "A_B", "", ".", "模型", "\udcff", "a\\b\0"]
    files = [table_name(number, name, name) for number, name in enumerate(names, 1)]
    assert all(re.fullmatch(TABLE, file) and len(file) < 120 for file in files)
    assert len(set(files)) == len(names)


@pytest.mark.parametrize("name", ["notes.txt", "results.json", "report.html"])
def test_a_folder_of_others_files_is_refused_untouched(labels, name):
    Path("out").mkdir()
    Path("out", name).write_text(text := labels("--json").out)
    assert labels("--out", "out").is_refused_with("out holds files", name, "new or empty folder")
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [(name, text)]


@pytest.mark.parametrize("folder", ["a.csv", "a.csv/out"])
def test_a_file_is_no_folder(labels, folder):
    assert labels("--out", folder).is_refused_with("is not a writable folder")


def test_a_second_run_replaces_its_own_files_alone(samescore, labels):
    write_csv("b.csv", p=[1, 1, 1, 1], t=[1, 1, 1, 0])
    labels("b.csv", "--out", "out")
    samescore("report", "out")
    Path("out/samples/mine.csv").write_text("mine")
    Path("precious.parquet").write_text("mine")
    tampered = document()
    tampered["results"].append({"samples": {"file": "samples/../../precious.parquet"}})
    Path("out/results.json").write_text(json.dumps(tampered))
    labels("--out", "out")
    left = sorted(path.name for path in Path("out").rglob("*.*"))
    assert left == [".samescore.lock", "1-a-on-a-csv.csv", "1-a-on-a-csv.parquet", "mine.csv", "results.json"]
    assert Path("precious.parquet").exists()


def test_scores_are_printed_even_if_they_cannot_be_saved(labels):
    labels("--out", "out")
    Path("out/samples").rename("elsewhere")
    Path("out/samples").write_text("in the way")
    ran = labels("--out", "out")
    assert (ran.status, "2 of 4 correct" in ran.out, "Cannot write out/samples" in ran.err) == (2, True, True)


@pytest.mark.slow
def test_every_metric_has_a_table_and_a_page(tmp_path):
    entries = []
    for case in all_cases():
        prediction, target, inputs = (*case.data(np.random.default_rng(1)), None)[:3]
        ids, evaluator = np.arange(len(prediction)), ss.Evaluator(case.spec)
        evaluator.add(prediction, target, inputs=inputs, ids=ids)
        samples = SampleTable([metric for _, metric in resolve(case.spec)])
        samples.add(ids, prediction, target, inputs=inputs)
        entries.append(Entry("model", str(case), "", "test", evaluator.compute(), {}, 1, samples=samples))
    save_results(tmp_path, build_document(entries, run=Run()), entries)
    assert page_of(tmp_path).count('<section class="leaderboard">') == len(entries)


@pytest.mark.parametrize("name", ["results.json", "summary.md", "summary.csv", "report.html"])
def test_a_file_that_was_cut_short_or_edited_is_written_again(model, name):
    _, run = model
    printed = run("--out", "out", "--executor", "inline", "--json").result
    path, whole = Path("out", name), Path("out", name).read_bytes()
    if name == "results.json":
        path.write_bytes(whole.replace(repr(printed["scores"]["accuracy"]).encode(), b"0.99"))
    else:
        path.write_bytes(whole[: len(whole) // 2])
    assert run("--out", "out", "--executor", "inline", "--json").result == printed
    assert document()["results"][0]["scores"] == printed["scores"]
    assert name == "results.json" or path.read_bytes() == whole


def test_a_name_that_stdout_cannot_encode_is_printed_as_an_escape(tmp_path):
    write_csv(tmp_path / "a.csv", p=[1, 0], t=[1, 1], city=["Київ", "Bern"])
    command = [sys.executable, "-m", "samescore", "score", tmp_path / "a.csv", *LABELS, "--by", "city"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "Київ".encode("ascii", "backslashreplace") in done.stdout) == (0, True)

"""The real jobs, from an installation without extras."""

import json
import stat
import tomllib

import pytest
import sacrebleu
from sklearn import metrics

from tests.ranks import ROOT

pytestmark = pytest.mark.install

GUESSES, LABELS = [row * row % 3 for row in range(60)], [row % 7 % 3 for row in range(60)]
TABLE = "guess,label\n" + "".join(f"{guess},{label}\n" for guess, label in zip(GUESSES, LABELS, strict=True))
COLUMNS = ["--prediction", "guess", "--target", "label"]
ACCURACY = "import samescore as ss; print(ss.metrics.Accuracy()([1, 0, 1, 1], [1, 0, 0, 1])['accuracy'])"


def test_it_is_the_installed_copy_that_runs_with_no_extras_and_nowhere_to_write(plain):
    code = """
import importlib.util, json, os, samescore
found = [name for name in ("torch", "scipy", "sacrebleu", "pytest") if importlib.util.find_spec(name)]
writable = [os.access(folder, os.W_OK) for folder in (*samescore.__path__, os.path.expanduser("~"))]
print(json.dumps([samescore.__file__, found, writable, os.getuid()]))
"""
    path, found, writable, user = json.loads(plain.run("python", "-c", code))
    assert path.startswith(f"{plain.root}/environment/")
    assert (found, writable, user) == ([], [False, False], plain.user)
    assert user != 0
    assert list(plain.root.glob("environment/lib/*/site-packages/samescore/py.typed"))
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert plain.run("samescore", "--version") == f"samescore {version}\n"


def test_a_table_is_scored_on_two_workers_saved_and_made_into_a_page(plain):
    plain.write("table.csv", TABLE)
    (result,) = plain.results(
        "score", "table.csv", *COLUMNS, "--metrics", "accuracy,mcc", "--workers", "2", "--out", "saved"
    )
    expected = metrics.accuracy_score(LABELS, GUESSES), metrics.matthews_corrcoef(LABELS, GUESSES)
    assert tuple(result["scores"].values()) == pytest.approx(expected, rel=1e-12)
    assert result["intervals"].keys() == {"accuracy", "mcc"}
    plain.run("samescore", "report", "saved")
    assert "mcc" in (plain.root / "work/saved/report.html").read_text()


def test_text_files_are_scored_as_sacrebleu_does(plain):
    references = [
        line.partition("\t")[0] for line in (ROOT / "examples/reviews.tsv").read_text().splitlines()
    ]
    outputs = [" ".join([*line.split()[3:], *line.split()[:2]]) for line in references]
    plain.write("references.txt", "\n".join(references))
    plain.write("outputs.txt", "\n".join(outputs))
    (result,) = plain.results(
        "score", "outputs.txt", "--references", "references.txt", "--metrics", "bleu,chrf,ter"
    )
    oracles = sacrebleu.corpus_bleu, sacrebleu.corpus_chrf, sacrebleu.corpus_ter
    expected = [oracle(outputs, [references]).score for oracle in oracles]
    assert list(result["scores"].values()) == pytest.approx(expected, rel=1e-12)


def test_a_function_is_run_on_a_dataset(plain):
    model = ["--model", "examples/word_list.py:sentiment"]
    (result,) = plain.results("run", *model, "--data", "examples/reviews.tsv", "--target", "label")
    code = """
import csv, sys
sys.path.append("examples")
from word_list import sentiment
rows = list(csv.DictReader(open("examples/reviews.tsv"), delimiter="\\t", quoting=csv.QUOTE_NONE))
guesses = sentiment({"review": [row["review"] for row in rows]})
print(sum(guess == row["label"] for guess, row in zip(guesses, rows)) / len(rows))
"""
    assert result["scores"]["accuracy"] == float(plain.run("python", "-c", code))


def test_the_library_evaluates_saves_and_merges(plain):
    code = """
import json, numpy as np, samescore as ss
ss.init()
dataset = [(float(x), 2.0 * x + 1) for x in range(10)]
whole = ss.evaluate(lambda batch: 2 * np.asarray(batch), dataset, ["mae"], batch_size=4)
first, second = ss.Evaluator(["accuracy"]), ss.Evaluator(["accuracy"])
first.add([1, 0], [1, 0])
second.add([1, 1], [0, 1])
first.state().save("first.state")
second.merge(ss.State.load("first.state"))
print(json.dumps([whole["mae"], second.compute()["accuracy"]]))
"""
    assert json.loads(plain.run("python", "-c", code)) == [1.0, 3 / 4]


def test_the_listing_and_the_doctor_need_no_extra(plain):
    listed = json.loads(plain.run("samescore", "metrics", "--json"))["metrics"]
    assert {"accuracy", "coco", "comet", "hmean"} <= {metric["name"] for metric in listed}
    assert "No problems found." in plain.run("samescore", "doctor")


def test_kernels_are_cached_in_a_private_temporary_folder(plain):
    temporary = plain.writable("own-tmp")
    assert plain.run("python", "-c", ACCURACY, TMPDIR=temporary) == "0.75\n"
    cache = temporary / f"samescore-kernels-{plain.user}"
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    log = plain.run("python", "-c", ACCURACY, TMPDIR=temporary, NUMBA_DEBUG_CACHE="1")
    assert f"data loaded from '{cache}/" in log
    assert "saved" not in log
    assert log.endswith("0.75\n")


def test_kernels_are_cached_at_home_if_that_is_writable(plain):
    home, temporary = plain.writable("own-home"), plain.writable("idle-tmp")
    assert plain.run("python", "-c", ACCURACY, HOME=home, TMPDIR=temporary) == "0.75\n"
    assert list(home.rglob("*.nbc"))
    assert not list(temporary.iterdir())


def test_a_cache_folder_that_others_can_write_to_is_not_used(plain):
    temporary = plain.writable("shared-tmp")
    cache = plain.writable(f"shared-tmp/samescore-kernels-{plain.user}")
    cache.chmod(0o777)
    assert plain.run("python", "-c", ACCURACY, TMPDIR=temporary) == "0.75\n"
    assert not list(cache.iterdir())


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("run --model some/model --data examples/reviews.tsv --input review --target label", "models"),
        ("score lines.txt --references lines.txt --metrics bertscore(model=some/model)", "models"),
        ("score lines.txt --references lines.txt --metrics bleu(tokenizer=ja-mecab)", "ja"),
        ("score lines.txt --references lines.txt --metrics bleu(tokenizer=ko-mecab)", "ko"),
        ("score lines.txt --references lines.txt --metrics bleu(tokenizer=flores200)", "spm"),
        ("score lines.txt --references lines.txt --metrics rouge(stem=true)", "stem"),
    ],
)
def test_a_command_names_the_extra_that_it_lacks(plain, command, extra):
    plain.write("lines.txt", "one line\nand another\n")
    error = plain.run("samescore", *command.split(), status=2)
    assert f"pip install '.[{extra}]'" in error
    assert "Traceback" not in error


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        ("from samescore.metrics import Hmean; Hmean()", "vision"),
        ("import samescore.integrations.accelerate", "accelerate"),
        ("import samescore.integrations.transformers", "accelerate"),
        ("import samescore.integrations.graph", "graph"),
        ("import samescore.integrations.lightning", "lightning"),
        ("import samescore.integrations.torchmetrics", "torchmetrics"),
    ],
)
def test_the_library_names_the_extra_that_it_lacks(plain, code, extra):
    assert f"pip install '.[{extra}]'" in plain.run("python", "-c", code, status=1).splitlines()[-1]
    assert extra in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

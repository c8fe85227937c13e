"""A user's code depends on more than its own text. None of that may leave a stale or another model's score."""

import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import safetensors.numpy
import yaml
from pyarrow import parquet

from samescore._store.fingerprint import fingerprint
from samescore._suite.code_dependencies.reads import digest_of
from tests.ranks import clean_environment

BESIDE = """
from pathlib import Path
W = float((Path(__file__).parent / "w.txt").read_text())
def model(batch): return [W] * len(batch["y"])
def twice(batch): return [2 * W] * len(batch["y"])
"""
SCORER = """
import samescore as ss
class Judge(ss.Scorer):
    name, points = "judge", 1.0
    def load(self, device): pass
    def score(self, prediction, target, inputs): return [self.points] * len(prediction)
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def suite(models, metrics=("mean",), folder="."):
    dataset = {
        "task": "regression",
        "data": "d.csv",
        "target": "y",
        "metrics": list(metrics),
        "batch_size": 1,
    }
    tree = {"models": dict(enumerate(models)), "datasets": {"d": dataset}}
    write({f"{folder}/d.csv": "y\n1\n2\n", f"{folder}/suite.yaml": yaml.safe_dump(tree)})


def run(*more, cwd=".", **env):
    """In a process of its own, as modules and what they have read outlive a run. Returns the scores and stderr."""
    argv = [sys.executable, "-P", "-m", "samescore", "run", "suite.yaml", "--json", "--no-intervals"]
    argv += more or ("--executor", "inline", "--out", "out")
    done = subprocess.run(
        argv, cwd=cwd, env=clean_environment(**env), capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)["results"]
    return [score for result in results for score in result["scores"].values()], done.stderr


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(samescore):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["inline", "local"])
def test_copies_of_one_file_each_have_their_own_weights_and_neighbours(executor):
    other = "import net\ndef model(batch): return [net.V]"
    for folder, number in (("a", 1), ("b", 3)):
        write({f"{folder}/m.py": BESIDE, f"{folder}/w.txt": str(number)})
        write({f"{folder}/o.py": other, f"{folder}/net.py": f"V = {10 * number}."})
    suite(["a/m.py:model", "a/m.py:twice", "b/m.py:model", "a/o.py:model", "b/o.py:model"])
    flags = ("--executor", executor, "--out", "out")
    assert run(*flags)[0] == [1, 2, 3, 10, 30]
    assert "Nothing has changed" in run(*flags)[1]
    write({"a/w.txt": "5"})
    assert run(*flags)[0] == [5, 10, 3, 10, 30]
    suite(["b/m.py:model"])
    assert run(*flags)[0] == [3]


@pytest.mark.slow
@pytest.mark.parametrize("code", [BESIDE, BESIDE.replace("Path(__file__).parent", "Path()")])
def test_a_moved_project_resumes_and_a_copied_one_has_its_own_weights(code):
    write({"first/m.py": code, "first/w.txt": "1"})
    suite(["m.py:model"], folder="first")
    run(cwd="first")
    Path("first").rename("moved")
    # No batch is predicted. The results are written again, since they name the model's path.
    reusing, saved = run(cwd="moved")[1].splitlines()
    assert ("Reusing saved batches of m.py" in reusing, saved) == (True, "Saved in out")
    Path("moved").rename("first")
    shutil.copytree("first", "copy")
    write({"copy/w.txt": "7"})
    assert run(cwd="copy")[0] == [7]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weight", "change", "env"),
    [
        ("float(open(os.environ.get('WEIGHTS', 'w/1')).read())", {"w/2": "2"}, {"WEIGHTS": "w/2"}),
        ("float(open(max(glob.glob('w/*'))).read())", {"w/2": "2"}, {}),
        ("sys.path.append('lib') or __import__('far' + '').V", {"lib/far.py": "V = 2.00"}, {}),
        ("[float(open(f'many/{n}').read()) for n in range(70)][-1]", {"many/69": "2"}, {}),
        ("float(open(max(glob.glob('w/*'))).read())", {"w/best": "2"}, {}),
    ],
    ids=["named by a variable", "the latest", "a module from elsewhere", "the last of many", "a new name"],
)
def test_other_weights_are_noticed_however_the_code_finds_them(weight, change, env):
    write({"w/1": "1", "lib/far.py": "V = 1.0"} | {f"many/{n}": "1" for n in range(70)})
    write({"m.py": f"import glob, os, sys\nW = {weight}\ndef model(batch): return [W]"})
    suite(["m.py:model"])
    assert run()[0] == [1]
    assert "Nothing has changed" in run()[1]
    write(change)
    assert run(**env)[0] == [2]


@pytest.fixture
def score(samescore, monkeypatch):
    """Runs in this process, as in a notebook. Returns the first score and stderr."""
    monkeypatch.setattr("samescore._suite.code_dependencies.reads._modules", set())

    def scored(*more):
        ran = samescore("run", "suite.yaml", "--executor", "inline", "--out", "out", "--json", *more)
        assert ran.status == 0, ran.err
        return ran.results[0]["scores"]["mean"], ran.err

    return scored


@pytest.mark.parametrize(
    ("name", "weight"),
    [
        ("cfg.py", "runpy.run_path(PATH)['W']"),
        (".hidden", "float(open(PATH).read()[4:])"),
        ("in-place", "float(open(PATH, 'r+').read()[4:])"),
        ("/dev/shm", "float(open(PATH).read()[4:])"),
    ],
)
def test_every_file_that_is_opened_counts(score, name, weight):
    with tempfile.TemporaryDirectory(dir=name if Path(name).is_dir() else ".") as folder:
        path = Path(folder, Path(name).name).absolute()
        write({"m.py": f"import runpy\nPATH = {str(path)!r}\nW = {weight}\ndef model(batch): return [W]"})
        suite(["m.py:model"])
        for number, is_reused in ((1, False), (1, True), (2, False)):
            path.write_text(f"W = {number}.0")
            mean, told = score()
            assert (mean, f"Checked: its code, and the files {path.name}." in told) == (number, is_reused)
        assert f"{path} has changed" in told


def test_a_file_that_a_c_library_reads_counts_if_it_is_declared_and_else_is_warned_of(score):
    code = "from pyarrow import parquet\ndef model(batch): return parquet.read_table('w.parquet')['w'].to_pylist()"
    write({"m.py": code})

    def scored(weight, *more):
        parquet.write_table(pyarrow.table({"w": [weight]}), "w.parquet")
        return score(*more)

    suite(["m.py:model"])
    scored(1.0)
    assert "Not checked: installed packages, the network, and files that a C library" in scored(2.0)[1]
    assert scored(2.0, "--fresh")[0] == 2
    suite([{"path": "m.py:model", "files": ["w.parquet"]}])
    assert [scored(weight)[0] for weight in (3.0, 4.0)] == [3, 4]
    assert "the files w.parquet." in scored(4.0)[1]


def test_safetensors_beside_a_file_that_was_opened_count_without_patching_the_library(score):
    opener = safetensors.safe_open
    code = """
import pathlib, safetensors.numpy
folder = pathlib.Path("check" + "points", "best")
scale = float((folder / "config.json").read_text())
def model(batch): return scale * safetensors.numpy.load_file(folder / "model.safetensors")["w"]
"""
    write({"m.py": code, "checkpoints/best/config.json": "10"})
    suite(["m.py:model"])
    for weight in (1.0, 2.0):
        safetensors.numpy.save_file({"w": np.array([weight])}, "checkpoints/best/model.safetensors")
        assert score()[0] == 10 * weight
    assert safetensors.safe_open is opener


def test_a_module_of_a_package_depends_on_the_packages_other_modules(score):
    model = "import lab_models.scale\ndef model(batch): return [lab_models.scale.W]"
    write({"lab_models/__init__.py": "", "lab_models/net.py": model})
    suite(["lab_models.net:model"])
    for weight in ("1.0", "2.00"):
        write({"lab_models/scale.py": f"W = {weight}"})
        importlib.invalidate_caches()
        assert score()[0] == float(weight)
    assert "Nothing has changed" in score()[1]


def test_the_numbered_names_that_the_first_release_recorded_are_still_understood():
    write({"w/step-5": "", "w/step-10": "", "w/notes": ""})
    assert digest_of(str(Path("w/step-\0").absolute())) == fingerprint(["step-10", "step-5"])


@pytest.mark.slow
def test_a_variable_that_has_changed_is_pointed_out_and_a_secret_is_not_looked_at():
    write(
        {"m.py": "import os\ndef model(batch): return [os.getenv('MY_KEY') and float(os.environ['SCALE'])]"}
    )
    suite(["m.py:model"])
    run(SCALE="1", MY_KEY="a")
    assert "m.py reads SCALE, which had another value" in run(SCALE="2", MY_KEY="b")[1]


@pytest.mark.slow
def test_a_scorer_is_known_by_its_name_its_neighbours_and_what_it_reads_as_it_is_imported():
    harsh = "from base import Judge\nclass Harsh(Judge): points = float(open('points').read())"
    write({"m.py": "def model(batch): return [0.]", "base.py": SCORER, "s.py": harsh, "points": "-1"})
    suite(["m.py:model"], ["a=s.py:Judge", "b=s.py:Harsh"])
    assert run()[0] == [1, -1]
    write({"points": "-2"})
    scores, told = run()
    assert (scores, "predict 0 on d" in told) == ([1, -2], False)
    write({"base.py": SCORER.replace("1.0", "4.00")})
    assert run()[0] == [4, -2]


def test_a_scorer_that_is_edited_during_the_run_is_refused(samescore):
    edit = "def model(batch):\n    open('s.py', 'a').write('#')\n    return [0.]"
    write({"m.py": edit, "s.py": SCORER})
    suite(["m.py:model"], ["s.py:Judge"])
    ran = samescore("run", "suite.yaml", "--executor", "inline", "--out", "out")
    assert (ran.status, "have changed since this run began" in ran.out) == (1, True)


def test_a_scorer_must_return_the_same_keys_for_every_batch(samescore):
    code = SCORER.replace("[self.points] * len(prediction)", "dict.fromkeys('ab'[: int(target[0])], [1.0])")
    write({"m.py": "def model(batch): return [0.]", "s.py": code})
    suite(["m.py:model"], ["s.py:Judge"])
    ran = samescore("run", "suite.yaml", "--executor", "inline", "--out", "out")
    assert (ran.status, "the keys a for one batch, and a, b for another" in ran.out) == (1, True)


def test_a_users_metric_is_computed_afresh_and_may_be_infinite(samescore):
    metric = """
import samescore as ss
class Read(ss.Metric):
    def measure(self, prediction, target, inputs): return {"n": ss.Sum(prediction)}
    def value(self, totals): return {"read": float(Path("number").read_text())}
from pathlib import Path
"""
    write({"m.py": "def model(batch): return [0.]", "read.py": metric})
    suite(["m.py:model"], ["read.py:Read"])
    for number, shown in (("0.5", "0.5000"), ("-inf", "-inf")):
        write({"number": number})
        ran = samescore("run", "suite.yaml", "--executor", "inline", "--out", "out", "--no-intervals")
        assert ran.out.splitlines()[1].split()[-1] == shown
        assert Path("out/summary.csv").read_text().split(",")[-1].strip() == number
    ran = samescore("run", "suite.yaml", "--out", "out", "--no-intervals", "--stage", "report")
    assert ran.out.splitlines()[1].split()[-1] == "-inf"


def test_weights_that_change_during_a_job_are_pointed_out(samescore):
    code = "from pathlib import Path\ndef model(batch):\n    w = Path('w').read_text()\n"
    write({"m.py": code + "    __import__('os').system('echo 22 > w')\n    return [float(w)]", "w": "1"})
    suite(["m.py:model"])
    assert "w changed while" in samescore("run", "suite.yaml", "--executor", "inline").out


def test_results_of_earlier_weights_do_not_outlast_new_predictions(samescore):
    suite(["m.py:model"])
    for number, more in ((1.0, ()), (2.0, ("--stage", "predict"))):
        write({"m.py": f"def model(batch): return [{number}]"})
        assert samescore("run", "suite.yaml", "--executor", "inline", "--out", "out", *more).status == 0
    assert {path.name for path in Path("out").glob("[!.]*") if path.is_file()} == {"suite.yaml"}
    assert not list(Path("out/samples").iterdir())


@pytest.mark.parametrize("output", ["None", "b'1'", "object()"])
def test_an_output_that_is_no_text_is_neither_scored_nor_saved(samescore, output):
    write({"m.py": f"def model(batch): return [{output}] * 2", "d.csv": "x,y\na,1\nb,2\n"})
    flags = ["--model", "m.py:model", "--data", "d.csv", "--task", "generation", "--target", "y"]
    ran = samescore("run", *flags, "--executor", "inline", "--out", "out")
    assert (ran.status, Path("out/batches").exists()) == (2, False)


def test_a_model_that_changes_the_working_folder_does_so_for_itself_alone(samescore):
    reader = "def model(batch): return [float(Path('w').read_text())]\nfrom pathlib import Path\n"
    write({"a/m.py": f"{reader}import os; os.chdir('a')", "a/w": "1", "m.py": reader, "w": "2"})
    suite(["a/m.py:model", "m.py:model"])
    results = samescore("run", "suite.yaml", "--executor", "inline", "--out", "out", "--json").results
    assert ([each["scores"]["mean"] for each in results], Path("out/results.json").exists()) == ([1, 2], True)


def test_a_problem_in_the_data_names_the_suites_line(samescore):
    dataset = "  d:\n    task: regression\n    data: d.csv\n    target: z"
    write(
        {"m.py": "", "d.csv": "x,y\na,1\n", "suite.yaml": f"models: {{m: m.py:model}}\ndatasets:\n{dataset}"}
    )
    assert samescore("run", "suite.yaml").is_refused_with("suite.yaml, line 6: datasets.d.target")


@pytest.mark.slow
def test_weights_that_are_drawn_as_torch_is_imported_are_the_same_in_every_process():
    write({"m.py": "import torch\nW = torch.rand(1)\ndef model(batch): return W + torch.rand(1)"})
    suite(["m.py:model"])
    assert run("--executor", "inline")[0] == run("--workers", "1")[0]

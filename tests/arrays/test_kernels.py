"""Kernels and their cache, each start in a process of its own."""

import json
import subprocess
import sys

import pytest

from samescore._arrays.compiler import LAST_TRIED
from tests.ranks import ROOT, clean_environment

KERNELS = """
import numpy as np
from samescore._arrays import kernel

@kernel
def plus(total, value):
    return total + int(value)

@kernel
def total(values):
    running, sums = 0, np.empty(len(values))
    for index in range(len(values)):
        sums[index] = running = plus(running, values[index])
    return sums
"""
# Only the compiler loads the code for `print`.
START = """
import json, sys, numpy as np
{before}
from own import plus, total
totals = [total(np.array([1, 2, 4], dtype))[-1] for dtype in {dtypes}]
compiled = [sum(each.stats.cache_misses.values()) for each in (total._dispatcher, plus._inner)]
print(json.dumps(dict(totals=totals, compiled=compiled, compiler="numba.cpython.printimpl" in sys.modules)))
"""
# numba's `arraymath` holds NumPy's reductions, and imports SciPy's linear algebra, as the references here do anyway.
CATALOGUE = """
import json, sys, numpy as np, samescore as ss
from tests.catalogue import all_cases
scores = []
for case in all_cases():
    prediction, target, inputs = (*case.data(np.random.default_rng(0)), None)[:3]
    evaluator = ss.Evaluator(case.spec)
    evaluator.add(prediction, target, inputs=inputs)
    scores.append(evaluator.compute().to_json())
print(json.dumps([scores, [*{"numba.cpython.printimpl", "numba.np.arraymath"} & sys.modules.keys()]]))
"""
NOTICES = """
import json, logging.handlers, numpy as np
from samescore._engine.batch import has_nan
logging.basicConfig(level=logging.INFO, handlers=[kept := logging.handlers.BufferingHandler(9)])
has_nan(np.zeros(1)), has_nan(np.zeros(1, np.float32))
print(json.dumps([record.getMessage() for record in kept.buffer]))
"""
# A kernel that only others call is compiled into them.
PRECOMPILED = """
import ast, json, pathlib, sys, samescore
from samescore.metrics._precompile import compile_kernels
compile_kernels((lines := []).append)
root, missed = pathlib.Path(samescore.__file__).parent, []
for path in root.rglob("*.py"):
    functions = [each for each in ast.parse(path.read_text()).body if getattr(each, "decorator_list", None)]
    kernels = [each for each in functions if ast.unparse(each.decorator_list[0]) == "kernel"]
    called = {node.id for each in kernels for node in ast.walk(each) if isinstance(node, ast.Name)}
    module = sys.modules.get(".".join(path.relative_to(root.parent).with_suffix("").parts))
    outer = [each.name for each in kernels if each.name not in called]
    missed += [name for name in outer if not (module and getattr(module, name)._dispatcher.signatures)]
print(json.dumps([[line for line in lines if not line.startswith("Compiled")], missed]))
"""


def python(code, folder=None, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=folder,
        env=clean_environment(**variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def start(tmp_path):
    (tmp_path / "own.py").write_text(KERNELS)

    def run(*dtypes, before=""):
        ran = python(
            START.format(dtypes=dtypes, before=before), tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")
        )
        assert ran.pop("totals") == [7] * len(dtypes)
        return ran

    return run


def test_the_shortcuts_cover_the_pinned_numba():
    """After an upgrade, raise LAST_TRIED and run this file's slow tests too."""
    assert "numba=={}.{}.".format(*LAST_TRIED) in (ROOT / "constraints.txt").read_text()


def test_a_callee_compiles_once_and_a_cached_kernel_needs_no_compiler(start):
    assert start("int64") == {"compiled": [1, 1], "compiler": True}
    assert start("int64") == {"compiled": [0, 0], "compiler": False}
    assert start("int64", "float64") == {"compiled": [1, 1], "compiler": True}


def test_a_callee_can_be_called_from_python_too(start):
    before = "from own import plus, total; assert total(np.array([1, 2]))[-1] == plus(1, 2) == 3"
    assert start("int64", before=before)["compiled"] == [1, 1]
    assert start("int64", before=before)["compiled"] == [0, 0]


@pytest.mark.slow
def test_without_a_writable_folder_kernels_are_cached_privately_and_other_code_is_not(tmp_path):
    (tmp_path / "own.py").write_text(KERNELS)
    for blocked in ("__pycache__", "home"):
        (tmp_path / blocked).touch()
    code = START.format(dtypes=["int64"], before="") + "import numba; assert not numba.config.CACHE_DIR"
    places = {"TMPDIR": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "home"), "NUMBA_CACHE_DIR": ""}
    assert [python(code, tmp_path, **places)["compiled"] for _ in range(2)] == [[1, 1], [0, 0]]
    assert list(tmp_path.glob("samescore-kernels-*/*/*.nbc"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "before",
    [
        "from samescore._arrays import compiler; compiler.LAST_TRIED = (0, 0)",
        # A release that lacks what the shortcut reaches for.
        "import numba.core.runtime.nrt, numba.core.cpu, numba.core.runtime as runtime; del runtime.rtsys",
    ],
    ids=["later", "changed"],
)
def test_another_numba_goes_its_own_way(start, before):
    start("int64", before=before)
    assert start("int64", before=before) == {"compiled": [0, 0], "compiler": True}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_made_anew(start, tmp_path, suffix):
    start("int64")
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(path.read_bytes()[:40])
    assert start("int64")["compiled"] == [1, 1]
    assert start("int64")["compiled"] == [0, 0]


@pytest.mark.slow
def test_code_that_was_saved_under_other_types_is_not_run(start, tmp_path):
    start("int64", "float64")
    whole, real = sorted(tmp_path.rglob("own.total-*.nbc"))
    real.write_bytes(whole.read_bytes())
    assert start("float64")["compiled"][0] == 1


@pytest.mark.slow
def test_a_full_disk_does_not_end_the_job(start, tmp_path):
    start(
        "int64",
        before="import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); sys.dont_write_bytecode = True",
    )
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.slow
def test_every_metric_scores_the_same_from_the_cache_without_the_compiler_or_scipys_algebra():
    scores, _ = python(CATALOGUE)
    assert python(CATALOGUE) == [scores, []]


@pytest.mark.slow
def test_scoring_logits_from_the_cache_imports_none_of_scipys_algebra():
    code = """
import json, sys
from samescore.metrics import LogLoss
LogLoss(scores="logits")([[0.0, 1.0, 2.0]], [1])
print(json.dumps("scipy.linalg" in sys.modules))
"""
    python(code)
    assert python(code) is False


@pytest.mark.slow
def test_only_a_start_that_has_to_compile_says_so_and_only_once(tmp_path):
    (notice,), later = (python(NOTICES, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert "`samescore compile`" in notice
    assert later == []


@pytest.mark.slow
def test_compiling_ahead_reaches_every_kernel():
    assert python(PRECOMPILED) == [[], []]

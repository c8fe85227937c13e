"""A bad GPU, a bad sample or a batch that hangs costs only itself."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from samescore._suite.executors import local
from samescore._suite.workers import slow_batches
from samescore._suite.workers.queue import WorkQueue
from tests.ranks import clean_environment

# The stand-in for torch behaves as CUDA's manual says of a device-side assert: every later call fails too.
MODEL = """
import os, signal, sys, time, types
from pathlib import Path

GPU = os.environ.get("CUDA_VISIBLE_DEVICES")
state = types.SimpleNamespace(is_broken=False)

def use_gpu():
    if state.is_broken:
        raise RuntimeError("CUDA error: device-side assert triggered")

def break_gpu():
    state.is_broken = True
    use_gpu()

def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.01)

def pretend_torch(busy=()):
    import contextlib
    sys.modules["torch"] = types.SimpleNamespace(
        cuda=types.SimpleNamespace(
            is_initialized=lambda: True, synchronize=use_gpu, OutOfMemoryError=MemoryError, is_available=lambda: False,
            device_count=lambda: 1, mem_get_info=lambda _: (2**30, 80 * 2**30),
            memory_reserved=lambda _: (18 if GPU in busy else 78) * 2**30,
        ),
        nn=types.SimpleNamespace(Module=bytes), Tensor=bytes, inference_mode=contextlib.nullcontext,
        manual_seed=id, get_num_threads=lambda: 1, __version__="2",
    )

class Model:
    def __init__(self, device):
        with open("loads", "a") as file:
            print(GPU, file=file)
        LOADING

    def __call__(self, batch):
        use_gpu()
        rows = batch["x"]
        PREDICTING
        return [float(x) for x in rows]
"""
SUITE = """
models: {m: "m.py:Model"}
datasets:
  a: {task: regression, data: a.csv, target: y, metrics: mean, batch_size: 3}
  b: {task: regression, data: b.csv, target: y, metrics: mean, batch_size: 3}
"""


@pytest.fixture
def run(samescore, monkeypatch):
    """Dataset a has the rows 0 to 8, and b has 10 to 18. Returns the document and stderr."""
    monkeypatch.setattr(local, "has_driver", lambda: False)
    for name, start in (("a", 0), ("b", 10)):
        Path(f"{name}.csv").write_text("x,y\n" + "".join(f"{x},0\n" for x in range(start, start + 9)))
    Path("suite.yaml").write_text(SUITE)

    def ran(*flags, loading="pass", predicting="pass", gpus=""):
        Path("m.py").write_text(MODEL.replace("LOADING", loading).replace("PREDICTING", predicting))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
        done = samescore("run", "suite.yaml", "--out", "out", "--json", "--no-intervals", *flags)
        return json.loads(done.out), done.err

    return ran


def run_out_of_memory(run, *flags, busy, fails):
    predicting = f"if {fails}: raise MemoryError('CUDA out of memory.')"
    return run(*flags, loading=f"pretend_torch({busy})", predicting=predicting, gpus="5,7")[0]


def on_two_ranks(*, shares_disk, setup=""):
    """Rank 0's document, and what each rank wrote on stderr."""
    hide = "" if shares_disk else "import os; os.access = lambda path, *_, **__: 'todo' not in str(path); "
    argv = [
        sys.executable,
        "-c",
        f"{hide}{setup}from samescore._cli import main; main()",
        "run",
        "suite.yaml",
    ]
    argv += ["--json", "--no-intervals", "--device", "cpu", "--out", "out"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        world = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
    ranks = []
    for each in "01":
        with Path(f"told-{each}").open("w") as told:
            env = clean_environment(**world, RANK=each, LOCAL_RANK=each)
            ranks.append(subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=told))
    try:
        return json.loads(ranks[0].communicate(timeout=120)[0]), [
            Path(f"told-{each}").read_text() for each in "01"
        ]
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()


def means(document):
    return {each["dataset"]: each["scores"]["mean"] for each in document["results"]}


@pytest.mark.slow
def test_a_busy_gpu_leaves_the_work_to_the_others_and_the_result_says_so(run):
    busy = "if GPU == '5': raise RuntimeError('CUDA out of memory')"
    after_its_failure = (
        "while b'failed' not in b''.join(map(Path.read_bytes, Path().glob('out/logs/*'))): pass"
    )
    document, told = run(loading=busy, predicting=after_its_failure, gpus="5,7")
    assert means(document) == {"a": 4, "b": 14}
    assert re.search(
        "DEVICES=5 could not load the model m.*out of memory", " ".join(document["results"][0]["notes"])
    )
    assert sorted(Path("loads").read_text().split()) == ["5", "7"], told


@pytest.mark.slow
def test_a_batch_that_does_not_fit_on_a_busy_gpu_goes_to_another(run):
    document = run_out_of_memory(run, "--workers", 1, busy=["5"], fails="GPU == '5' and 4 in rows")
    assert (means(document), Path("loads").read_text().split()) == ({"a": 4, "b": 14}, ["5", "7"])
    assert re.search(
        "DEVICES=5 ran out of memory.* hold about 61 of its GPU's 80 GiB",
        " ".join(document["results"][0]["notes"]),
    )


@pytest.mark.slow
@pytest.mark.parametrize(("busy", "loads"), [([], ["5"]), (["5", "7"], ["5", "7", "5"])])
def test_a_batch_that_fits_on_no_gpu_fails_its_job_alone(run, busy, loads):
    document = run_out_of_memory(run, "--workers", 1, busy=busy, fails="4 in rows")
    (failure,) = document["failures"]
    assert (means(document), Path("loads").read_text().split()) == ({"b": 14}, loads)
    assert "CUDA out of memory" in failure["error"]
    assert ("Other programs hold" in failure["error"]) == bool(busy)


@pytest.mark.slow
def test_a_model_that_loads_nowhere_fails_with_its_own_error(run):
    document, _ = run(loading="raise ValueError('no such layer')", gpus="5,7")
    assert [each["error"] for each in document["failures"]] == ["ValueError: no such layer"] * 2
    assert sorted(Path("loads").read_text().split()) == ["5", "7"]


@pytest.mark.slow
def test_a_gpu_on_which_every_batch_crashes_is_avoided(run):
    crash = "os.kill(os.getpid(), signal.SIGKILL) if GPU == '5' else wait_for('crashed')"
    document, _ = run(predicting=f"GPU == '5' and Path('crashed').touch(); {crash}", gpus="5,7")
    assert (means(document), Path("loads").read_text().split().count("5")) == ({"a": 4, "b": 14}, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "flags", "cause"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", [], "killed by signal 9"),
        ("break_gpu()", [], "could no longer use its GPU after this error: RuntimeError: CUDA error"),
        ("wait_for('ever')", ["--batch-timeout", 2], "--batch-timeout of 2 s"),
    ],
)
def test_a_sample_that_ends_every_worker_is_named_and_all_other_batches_are_saved(run, fault, flags, cause):
    document, _ = run(
        *flags, "--device", "cpu", loading="pretend_torch()", predicting=f"4 in rows and {fault}"
    )
    (failure,) = document["failures"]
    assert means(document) == {"b": 14}
    for part in ("The sample 4 is at fault", "a.csv, line 6", cause, "1 of 3 batches failed"):
        assert part in failure["error"]
    assert len(list(Path("out/batches").rglob("*.safetensors"))) == 2


@pytest.mark.slow
def test_a_batch_that_crashes_only_whole_is_called_too_large(run):
    document, _ = run("--device", "cpu", predicting="rows == [3, 4, 5] and os._exit(3)")
    assert (
        "Each of its samples works alone, so try a smaller --batch-size" in document["failures"][0]["error"]
    )


@pytest.mark.slow
def test_a_batch_that_hangs_once_is_ended_and_tried_again(run):
    hang = "4 in rows and not Path('hung').exists() and (Path('hung').touch() or wait_for('ever'))"
    document, told = run("--batch-timeout", 2, "--device", "cpu", predicting=hang)
    assert (means(document), "was ended after the --batch-timeout" in told) == ({"a": 4, "b": 14}, True)


@pytest.mark.parametrize("executor", ["inline", "local"])
def test_a_slow_batch_is_named_with_its_worker_and_its_stack(run, monkeypatch, executor):
    def warn(text):
        warnings.append(text)
        if "wait_for" in text:
            Path("named").touch()

    warnings = []
    monkeypatch.setattr(slow_batches, "_LEAST", 1.5)
    monkeypatch.setattr(slow_batches.log, "warning", warn)
    document, _ = run("--executor", executor, "--device", "cpu", predicting="7 in rows and wait_for('named')")
    assert means(document) == {"a": 4, "b": 14}
    assert re.match(
        r"(?s)(worker 1|this process) has spent \d+ s on batch 3 of `predict m on a` \(the samples 6, 7, 8\), where "
        r"others took .* Its code stands at:.*m\.py\", line \d+, in __call__",
        warnings[-1],
    )


def test_a_slow_first_batch_is_named_at_once_and_its_stack_shown_later(monkeypatch, caplog):
    clock, workload = [0.0], SimpleNamespace(jobs=[SimpleNamespace(title="job", batches=[np.arange(2)])])
    watch = slow_batches.SlowBatches(lambda item: slow_batches.title_of(workload, item))
    monkeypatch.setattr(watch, "_now", lambda: clock[0])
    watch.see("worker 1", {"started": [0, 0]})
    watch.see("worker 1", {"running": [0, 0], "stack": "m.py"})
    for clock[0] in (59, 61, 200, 250):
        watch.warn()
    assert caplog.messages == [
        "worker 1 has spent 61 s on batch 1 of `job` (the samples 0, 1) so far.",
        "worker 1 has spent 250 s on batch 1 of `job` (the samples 0, 1). Its code stands at:\nm.py",
    ]


def test_only_the_coordinator_writes_a_jobs_log(run):
    """Appending from several hosts can tear a file on NFS."""
    document, _ = run("--device", "cpu", predicting="print('rows', *rows, os.readlink('/proc/self/fd/1'))")
    for name, first in (("a", 0), ("b", 10)):
        lines = re.findall(r"rows (\d+) \d+ \d+ (.*)", Path(f"out/logs/predict_m_{name}.log").read_text())
        assert [int(row) for row, _ in lines] == [first, first + 3, first + 6]
        assert all(path.endswith("/output/worker 1") for _, path in lines)
    assert means(document) == {"a": 4, "b": 14}


def test_the_coordinator_never_looks_for_a_workers_file_before_it_exists(run, monkeypatch):
    """NFS would go on reporting it as absent for up to a minute."""
    absent, new_lines = [], WorkQueue._new_lines

    def noting(queue, path, **options):
        absent.extend([] if os.path.lexists(path) else [path])
        return new_lines(queue, path, **options)

    monkeypatch.setattr(WorkQueue, "_new_lines", noting)
    assert (means(run("--device", "cpu")[0]), absent) == ({"a": 4, "b": 14}, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shares_disk", "fault"), [(True, "predicting"), (False, "loading"), (False, "predicting")]
)
def test_a_rank_with_a_bad_gpu_leaves_the_work_to_the_others(run, shares_disk, fault):
    bad = "os.environ['RANK'] == '1' and (Path('broke').touch() or break_gpu())"
    loading = (
        "import torch; torch.cuda.is_initialized = lambda: state.is_broken; torch.cuda.synchronize = use_gpu"
    )
    loading += f"; {bad}" if fault == "loading" else ""
    Path("m.py").write_text(
        MODEL.replace("LOADING", loading).replace("PREDICTING", f"{bad}; wait_for('broke')")
    )
    document, _ = on_two_ranks(shares_disk=shares_disk)
    if fault == "loading":
        assert means(document) == {"a": 4, "b": 14}
        assert "could not load the model m" in " ".join(document["results"][0]["notes"])
    else:
        assert means(document) == {"b": 14}


@pytest.mark.slow
def test_a_rank_that_shares_no_disk_names_its_own_slow_batch(run):
    until_named = "while 7 in rows and 'm.py' not in Path('told-0').read_text(): time.sleep(0.01)"
    Path("m.py").write_text(MODEL.replace("LOADING", "pass").replace("PREDICTING", until_named))
    sooner = "from samescore._suite.workers import slow_batches; slow_batches._LEAST = 2; "
    document, told = on_two_ranks(shares_disk=False, setup=sooner)
    assert means(document) == {"a": 4, "b": 14}
    assert re.search(
        r"(?s)rank 0 has spent \d+ s on batch 3 of `predict m on a` \(the samples 6, 7, 8\), where others took"
        r" .* Its code stands at:.*m\.py\", line \d+, in __call__",
        told[0],
    )


@pytest.mark.slow
def test_out_of_gpu_memory_names_the_setting_and_loses_no_batch(run):
    predicting = (
        "import torch; print(rows[0], file=open('calls', 'a'), flush=True)\n"
        "        if 4 in rows and Path('full').exists(): raise torch.cuda.OutOfMemoryError('CUDA out of memory.')"
    )
    Path("full").touch()
    document, _ = run("--workers", 1, "--device", "cpu", predicting=predicting)
    assert means(document) == {"b": 14}
    assert "CUDA out of memory.\nLower batch_size" in document["failures"][0]["error"]
    Path("full").unlink()
    Path("calls").unlink()
    document, _ = run("--workers", 1, "--device", "cpu", predicting=predicting)
    assert (means(document), Path("calls").read_text().split()) == ({"a": 4, "b": 14}, ["3", "6"])

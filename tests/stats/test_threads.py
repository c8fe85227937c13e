import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import samescore as ss
from samescore._cluster import cpus
from samescore._stats import exact, threads, totals
from samescore._store.codec import pack
from samescore.metrics._text import references
from samescore.metrics._vision import pixels

random = np.random.default_rng(0)
N = 1003
SCORES, LABELS = random.normal(size=(N, 7)).round(1).astype(np.float32), random.integers(7, size=N)
X, Y = random.normal(size=(2, N)) * 10.0 ** random.integers(-9, 9, (2, N))
MAPS, PLANES = random.integers(3, size=(2, 3, 70, 90)), random.normal(size=(3, 3, 70, 90))
IMAGES = random.random((2, 7, 16, 16))
TEXTS = [[" ".join(random.choice(["a", "b,", "Ж", "&amp;", "猫"], 9)) for _ in range(53)] for _ in range(2)]

WORKLOADS = {
    "classes": ("accuracy(top_k=(1, 3)), f1, log_loss(scores=logits), auroc(scores=logits)", SCORES, LABELS),
    "tokens": ("accuracy(top_k=2, ignore_index=0)", SCORES.reshape(17, 59, 7), LABELS.reshape(17, 59)),
    "binary": ("auroc, average_precision", SCORES[:, 0], LABELS > 1),
    "float64": ("mean, mse, mae, pearson, spearman, kendall", X, Y),
    "float32": ("mse, r2, pearson, spearman", X.astype(np.float32), Y.astype(np.float32)),
    "label maps": ("miou(num_classes=3)", *MAPS),
    "class planes": ("miou(num_classes=3)", PLANES, MAPS[0]),
    "images": ("psnr, ssim", list(IMAGES[0]), list(IMAGES[1])),
    "text": ("bleu, chrf, ter, rouge, wer", *TEXTS),
}


@pytest.fixture
def use(monkeypatch):
    """Sets the number of threads, and makes these small inputs count as large. Gives the threads' work so far."""
    for module, name, value in [
        (threads, "LEAST_SHARE", 8),
        (exact, "LEAST_SHARE", 8),
        (totals, "_MANY_ROWS", 8),
        (references, "_BLOCK", 8),
        (pixels, "_THREADED_VALUES", 8),
    ]:
        monkeypatch.setattr(module, name, value)
    drains, drain = [], threads._drain
    monkeypatch.setattr(threads, "_drain", lambda *arguments: (drains.append(1), drain(*arguments)))

    def use(count):
        monkeypatch.setattr(threads, "thread_count", lambda: count)
        return drains

    return use


def outcome(specs, prediction, target, **tags):
    evaluator = ss.Evaluator(specs)
    evaluator.add(prediction, target, **tags)
    return evaluator.compute().to_json(), bytes(pack("state", evaluator.state()._eval_state.encode()))


@pytest.mark.parametrize("name", WORKLOADS)
def test_scores_and_states_have_the_same_bits_on_any_number_of_threads(name, use):
    drains = use(1)
    alone = outcome(*WORKLOADS[name])
    assert not drains
    for count in (2, 5):
        use(count)
        assert outcome(*WORKLOADS[name]) == alone
    assert drains


def test_weighted_sums_have_the_same_bits_on_any_number_of_threads(use):
    outcomes = set()
    for count in (1, 2, 5):
        use(count)
        outcomes.add(outcome("mean, mse, pearson", X, Y, weight=abs(Y)))
    assert len(outcomes) == 1


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize(
    ("specs", "prediction", "target", "rows"),
    [
        ("accuracy(top_k=2)", SCORES, LABELS, [700, 1002]),
        ("f1", SCORES, LABELS, [700, 1002]),
        ("mse", X, Y, [700, 1002]),
        ("pearson", X, Y, [1002]),
        ("psnr", *IMAGES, [4, 6]),
    ],
)
def test_the_first_bad_row_is_named(specs, prediction, target, rows, count, use):
    use(count)
    prediction = prediction.copy()
    prediction[rows] = np.nan
    with pytest.raises(ss.InputError, match=rf"prediction\[{rows[0]}\]"):
        ss.Evaluator(specs).add(list(prediction) if specs == "psnr" else prediction, target)


def test_items_run_at_once_and_keep_the_callers_floating_point_settings(use):
    use(5)
    collective = threading.Barrier(5, timeout=60)

    def work(item):
        collective.wait()
        return item, np.geterr()["divide"]

    with np.errstate(divide="ignore"):
        assert threads.each(work, range(5), 100) == [(item, "ignore") for item in range(5)]


def test_the_earliest_item_gives_the_error_even_if_it_fails_last(use):
    use(2)
    second_failed = threading.Event()

    def work(item):
        if item == 0:
            second_failed.wait(60)
        second_failed.set()
        raise KeyError(item)

    with pytest.raises(KeyError, match="0"):
        threads.each(work, range(4), 100)


def test_calls_may_be_nested(use):
    use(2)
    table = threads.each(lambda a: threads.each(lambda b: a * b, range(6), 100), range(6), 100)
    assert table == np.outer(range(6), range(6)).tolist()


def test_small_batches_never_ask_for_threads(monkeypatch):
    asked = []
    monkeypatch.setattr(threads, "thread_count", lambda: asked.append(1) or 1)
    for workload in WORKLOADS.values():
        outcome(*workload)
    assert not asked


@pytest.mark.parametrize(
    ("env", "owned", "expected"),
    [
        ({}, None, 8),
        ({"OMP_NUM_THREADS": "3,1"}, None, 3),
        ({"OMP_NUM_THREADS": "64", "MKL_NUM_THREADS": "0", "NUMBA_NUM_THREADS": "many"}, None, 8),
        ({"OMP_NUM_THREADS": "4", "NUMBA_NUM_THREADS": "2"}, None, 2),
        ({"SLURM_CPUS_PER_TASK": "5"}, None, 5),
        ({"RANK": "0", "WORLD_SIZE": "8", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "4"}, None, 2),
        ({"RANK": "0"}, None, 1),
        ({}, 3, 3),
        ({"OMP_NUM_THREADS": "2"}, 3, 2),
    ],
)
def test_a_rank_takes_its_share_of_the_cores(env, owned, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", env)
    monkeypatch.setattr(cpus, "affinity", lambda: list(range(8)))
    monkeypatch.setattr(cpus, "quota", lambda: None)
    monkeypatch.setattr(threads, "current_session", lambda: owned and SimpleNamespace(cpus=owned))
    monkeypatch.setattr(threads, "_presumed_share", threads._presumed_share.__wrapped__)
    assert threads.thread_count() == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_threads_work_in_a_forked_child_and_the_caller_works_alone_at_exit():
    script = """
import atexit, os, threading
from samescore._stats import threads
threads.thread_count = lambda: 2
meeting = threading.Barrier(2, timeout=30)
def meet():
    print(sorted(threads.each(lambda _: meeting.wait(), range(2), 2**30)), flush=True)
meet()
if not os.fork():
    meet()
    os._exit(0)
os.wait()
atexit.register(lambda: print(threads.each(abs, [-1, -2], 2**30)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == ["[0, 1]", "[0, 1]", "[1, 2]"], done.stderr

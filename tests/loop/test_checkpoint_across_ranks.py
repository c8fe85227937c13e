import os
from pathlib import Path

import pytest

import samescore as ss
from tests.ranks import run_ranks

pytestmark = pytest.mark.slow

ROWS = [(float(x), float(x * x % 7)) for x in range(23)]


def predict_until(folder, stop):
    def model(x):
        if x[0] >= stop:
            raise RuntimeError("stopped")
        with Path(folder, f"{os.getpid()}.calls").open("a") as calls:
            calls.write(f"{x[0]}\n")
        return x + 1e-9 * x.sum()

    options = {"checkpoint": Path(folder, "saved"), "checkpoint_key": "v1", "progress": False}
    return ss.evaluate(model, ROWS, "mse", batch_size=2, **options)["mse"]


def test_stopped_on_four_ranks_and_resumed_on_three_each_batch_is_predicted_once(tmp_path):
    def on(size, stop):
        return run_ranks(predict_until, size, transport="sockets", folder=str(tmp_path), stop=stop)

    assert all("stopped" in error for error in on(4, 12).errors)
    unbroken = ss.evaluate(lambda x: x + 1e-9 * x.sum(), ROWS, "mse", batch_size=2, progress=False)["mse"]
    assert on(3, 99).values == [unbroken] * 3
    assert predict_until(tmp_path, 0) == unbroken
    calls = [float(line) for path in tmp_path.glob("*.calls") for line in path.read_text().split()]
    assert sorted(calls) == list(range(0, 23, 2))

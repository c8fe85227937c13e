"""The bodies of `make bench-gpu` at a small size, and what both GPU targets say where there is none."""

import subprocess
import sys

import pytest

from benchmarks import gpu
from tests.gpu.devices import slowly, taken_for_a_gpu
from tests.ranks import ROOT, clean_environment


@slowly
def test_the_contenders_agree(device):
    races = list(gpu.races_on(device, batches=2))
    assert len(races) == 5
    for race in races:
        with taken_for_a_gpu(device):
            ours = race.ours()
        assert ours == pytest.approx(race.peers["torchmetrics"](), rel=race.tolerance), race.title


@slowly
def test_a_resnet_scores_as_in_a_loop_by_hand(device):
    with taken_for_a_gpu(device):
        line = str(gpu.with_resnet(device, images=5, side=32, batch_size=2, rounds=1))
    assert line.startswith("| ResNet-50, 5 images |")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["benchmarks.gpu", "pytest -m gpu tests/gpu/test_loop.py"])
def test_without_a_gpu_they_fail_and_say_why(command):
    done = subprocess.run(
        [sys.executable, "-m", *command.split()],
        cwd=ROOT,
        env=clean_environment(CUDA_VISIBLE_DEVICES=""),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 1
    assert "need a GPU, and torch" in done.stdout + done.stderr


@pytest.mark.slow
def test_the_count_finds_waits_in_torchmetrics_and_none_here():
    rows = [[int(cell) for cell in line.split("|")[2:-1]] for line in list(gpu.report())[3:]]
    assert [waits for _, waits, _, _ in rows] == [0] * 5
    assert all(operations <= 4 for operations, *_ in rows[:4])
    assert any(waits for *_, waits in rows)

import json
import subprocess
import sys

import pytest

from samescore._cli import self_check
from tests.ranks import clean_environment, free_port

pytestmark = pytest.mark.slow


def test_every_check_holds_on_two_ranks_without_a_download():
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        f"--master-port={free_port()}",
    ]
    ran = subprocess.run(
        [*launcher, "-m", "samescore", "doctor", "--check", "--json"],
        env=clean_environment(HF_HUB_OFFLINE="1"),
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    checks = json.loads(ran.stdout)["checks"]
    assert [(each["rank"], each["outcome"]) for each in checks] == [(0, "held")] * 4 + [(1, "held")] * 4


def test_a_fast_path_that_drops_the_sliding_window_fails_the_check(samescore, monkeypatch):
    ask = self_check._ask

    def without_the_window(model, *arguments, **settings):
        with monkeypatch.context() as patch:
            patch.setattr(model.config, "sliding_window", None)
            return ask(model, *arguments, **settings)

    monkeypatch.setattr(self_check, "_ask", without_the_window)
    monkeypatch.setattr("samescore._comm.world._session", None)
    ran = samescore("doctor", "--check")
    assert ran.status == 1
    assert "held: Metrics on tensors agree" in ran.out
    assert "FAILED: Likelihoods on the fast path" in ran.out
    assert "FAILED: Greedy decoding on the fast path" in ran.out
    assert "skipped: The ranks together" in ran.out

"""`samescore run` with an endpoint: nothing that was paid for is asked again."""

import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.cli.conftest import samescore  # noqa: F401
from tests.models.server import Reply, serving
from tests.models.test_endpoint import prompt_of, said
from tests.ranks import clean_environment

pytestmark = pytest.mark.usefixtures("samescore")


@pytest.fixture(autouse=True)
def _loopback(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def arguments(address, size, **model):
    rows = (json.dumps({"id": f"s{row}", "question": f"q{row:02}", "answer": "7"}) for row in range(size))
    Path("data.jsonl").write_text("\n".join(rows))
    dataset = {"task": "generation", "data": "data.jsonl", "input": "question", "target": "answer"}
    suite = {"models": {"api": {"path": "served", "url": address, **model}}, "datasets": {"sums": dataset}}
    Path("suite.yaml").write_text(json.dumps(suite))
    return ["run", "suite.yaml", "--out", "out", "--json", "--no-intervals"]


def test_one_refused_prompt_fails_the_run_by_name_and_costs_only_itself(samescore):  # noqa: F811
    refused = {"q02"}

    def answer(request):
        return (
            Reply({"error": "Too long."}, 400) if prompt_of(request) in refused else said("<think>3</think>7")
        )

    with serving(answer) as (address, requests):
        command = arguments(address, 40, batch_size=4, concurrency=2)
        ran = samescore(*command)
        assert (ran.status != 0, "line 3" in ran.err, "Too long" in ran.err) == (True, True, True), ran.err
        assert ("exact_match" in ran.out, len(requests)) == (False, 40)
        refused.clear()
        assert samescore(*command).result["scores"]["exact_match"] == 1
    assert list(map(prompt_of, requests[40:])) == ["q02"]


def test_a_slow_request_holds_up_no_later_batch(samescore):  # noqa: F811
    last_asked = threading.Event()

    def answer(request):
        if len(requests) == 12:
            last_asked.set()
        return said("7" if request is not requests[0] or last_asked.wait(60) else "held up")

    with serving(answer) as (address, requests):
        assert (
            samescore(*arguments(address, 12, batch_size=2, concurrency=2)).result["scores"]["exact_match"]
            == 1
        )


@pytest.mark.slow
def test_a_run_that_is_ended_with_31_of_32_answered_asks_only_for_the_last(samescore):  # noqa: F811
    over = threading.Event()

    def answer(request):
        if prompt_of(request) == "q05":
            over.wait(120)
        return said("7")

    with serving(answer) as (address, requests):
        command = arguments(address, 32)
        with subprocess.Popen(
            [sys.executable, "-m", "samescore", *command], env=clean_environment(no_proxy="*")
        ) as run:
            try:
                while len(list(Path("out").rglob("?" * 64 + ".json"))) < 31 and run.poll() is None:
                    time.sleep(0.05)
                run.send_signal(signal.SIGTERM)
                assert run.wait(60) != 0
            finally:
                over.set()
                run.kill()
        assert samescore(*command).result["scores"]["exact_match"] == 1
    assert list(map(prompt_of, requests[32:])) == ["q05"]

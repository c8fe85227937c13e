"""An endpoint's requests stay in flight across batches, and no answer is paid for twice."""

import json
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from tests.models.server import Reply, serving
from tests.ranks import clean_environment
from tests.suite.waiting import until

ROWS = 24


def row_of(request):
    return int(request.body["messages"][-1]["content"])


def echo(request):
    return Reply({"choices": [{"message": {"content": str(row_of(request))}, "finish_reason": "stop"}]})


def command(url, *flags):
    Path("d.csv").write_text("x,y\n" + "".join(f"{row},{row}\n" for row in range(10, 10 + ROWS)))
    dataset = {
        "task": "generation",
        "data": "d.csv",
        "prompt": "{x}",
        "target": "y",
        "metrics": "exact_match",
    }
    model = {"path": "echo", "url": f"{url}/v1", "concurrency": 4, "batch_size": 4}
    Path("suite.yaml").write_text(json.dumps({"models": {"m": model}, "datasets": {"d": dataset}}))
    return ["run", "suite.yaml", "--out", "out", "--json", "--no-intervals", *flags]


def test_one_slow_request_holds_up_no_other_batch(samescore):
    def answer(request):
        if row_of(request) == 10:
            until(lambda: len(requests) == ROWS, 30)
        return echo(request)

    with serving(answer) as (url, requests):
        ran = samescore(*command(url, "--executor", "inline"))
    assert (ran.result["scores"], len(requests)) == ({"exact_match": 1}, ROWS)
    assert [path.suffix for path in Path("out/batches").iterdir()] == [".zip"]


def test_a_refused_prompt_costs_only_itself(samescore):
    refused = {11}

    def answer(request):
        return (
            Reply({"error": {"message": "not this one"}}, 400)
            if row_of(request) in refused
            else echo(request)
        )

    with serving(answer) as (url, requests):
        ran = samescore(*command(url, "--executor", "inline"))
        document = json.loads(ran.out)
        assert (ran.status, document["results"], len(requests)) == (1, [], ROWS)
        for part in ("d.csv, line 3", "not this one", "1 of 6 batches failed"):
            assert part in document["failures"][0]["error"]
        refused.clear()
        assert samescore(*command(url, "--executor", "inline")).result["scores"] == {"exact_match": 1}
    assert [row_of(each) for each in requests[ROWS:]] == [11]


@pytest.mark.parametrize("executor", ["inline", pytest.param("local", marks=pytest.mark.slow)])
def test_after_sigterm_only_the_request_in_flight_is_sent_again(samescore, executor):
    released = threading.Event()

    def answer(request):
        if row_of(request) == 10:
            released.wait(60)
        return echo(request)

    with serving(answer) as (url, requests):
        argv = [sys.executable, "-m", "samescore", *command(url, "--executor", executor)]
        with subprocess.Popen(argv, env=clean_environment()) as run:
            try:
                until(lambda: len(list(Path("out").glob("batches/answers*/*/*.json"))) == ROWS - 1)
                run.terminate()
                assert run.wait(30) == 128 + signal.SIGTERM
            finally:
                released.set()
        assert samescore(*command(url, "--executor", "inline")).result["scores"] == {"exact_match": 1}
    assert Counter(map(row_of, requests)) == Counter([10, *range(10, 10 + ROWS)])

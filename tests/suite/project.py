"""A small suite of a user's own models and scorer, which write down every call and can be made to misbehave."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.ranks import clean_environment

# Misbehaviour is switched by files and variables, since any change to this code would make another model.
CODE = """
import json, os, random, signal, time
from dataclasses import dataclass
from pathlib import Path

import samescore as ss

HERE = Path(__file__).parent

def note(kind, what):
    line = {"kind": kind, "what": what, "pid": os.getpid(), "mask": os.environ.get("CUDA_VISIBLE_DEVICES")}
    with open(HERE / "calls.jsonl", "a") as file:
        file.write(json.dumps(line) + "\\n")

def once(name):
    try:
        (HERE / name).unlink()
    except FileNotFoundError:
        return False
    return True

class Echo:
    shift = 0

    def __init__(self, device):
        note("load", type(self).__name__)
        if (HERE / "die-loading").exists():
            os.kill(os.getpid(), signal.SIGKILL)

    def __call__(self, batch):
        ids = batch["id"]
        note("predict", [type(self).__name__, *ids])
        time.sleep(float(os.environ.get("NAP", 0)))
        if once("be-slow"):
            while not (HERE / "go-on").exists():
                time.sleep(0.01)
        while 100 in ids and (HERE / "hold-100").exists():
            time.sleep(0.01)
        if 5 in ids and (once("die-once") or (HERE / "die-always").exists()):
            os.kill(os.getpid(), signal.SIGKILL)
        if 5 in ids and self.shift and (HERE / "raise").exists():
            raise ValueError("five is too many")
        if 5 in ids and (HERE / "exit").exists():
            raise SystemExit(0)
        # An output depends on its batch mates and on chance, as a real model's may.
        mates = (sum(ids) + self.shift) % 3
        return [f"{text} mate{mates} luck{random.randrange(3)}" for text in batch["prompt"]]

class Shifted(Echo):
    shift = 1

@dataclass(frozen=True, kw_only=True)
class Overlap(ss.Scorer):
    weight: float = 1.0

    def load(self, device):
        note("load", "Overlap")

    def score(self, prediction, target, inputs):
        note("score", list(prediction))
        if once("hold-scorer"):
            while not (HERE / "go-on").exists():
                time.sleep(0.01)
        mates = 1e-9 * sum(map(len, prediction))
        shared = [len(set(a.split()) & set(b.split())) for a, b in zip(prediction, target)]
        return [self.weight * each / 7 + mates for each in shared]
"""
SIZES = {"first": 14, "second": 7}
#: For each model, in batches of two.
BATCHES = 7 + 4


class Project:
    def __init__(self, samescore):
        self._samescore = samescore
        Path("code.py").write_text(CODE)
        for start, (name, size) in zip((0, 100), SIZES.items(), strict=True):
            rows = [
                {
                    "id": id_,
                    "text": f"line {id_}" + " on" * (id_ % 4),
                    "reference": f"say line {id_} mate1 luck0",
                }
                for id_ in range(start, start + size)
            ]
            Path(f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        dataset = {"task": "generation", "prompt": "say {text}", "target": "reference", "batch_size": 2}
        self.suite = {
            "models": {"echo": {"path": "code.py:Echo"}, "shifted": {"path": "code.py:Shifted"}},
            "datasets": {
                name: dataset | {"data": f"{name}.jsonl", "metrics": ["wer", "code.py:Overlap"]}
                for name in SIZES
            },
            "groups": {"both": list(SIZES)},
        }

    def arguments(self, *more):
        Path("suite.yaml").write_text(yaml.safe_dump(self.suite, sort_keys=False))
        return ["run", "suite.yaml", "--no-intervals", *map(str, more)]

    def argv(self, *more):
        return [sys.executable, "-m", "samescore", *self.arguments(*more)]

    def run(self, *more):
        """In this process, unless `--workers` is given."""
        inline = [] if "--workers" in more or "--executor" in more else ["--executor", "inline"]
        return self._samescore(*self.arguments(*more, *inline))

    def start(self, *more, **env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(self.argv(*more), env=clean_environment(**env), **pipes)

    def unbroken(self):
        """What an undisturbed run prints. Its calls are forgotten."""
        ran = self.run("--json")
        assert ran.status == 0, ran.err
        self.forget()
        return ran.out

    def calls(self, kind=None):
        path = Path("calls.jsonl")
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [call for call in map(json.loads, lines) if kind in (None, call["kind"])]

    def forget(self):
        Path("calls.jsonl").unlink(missing_ok=True)


@pytest.fixture
def project(samescore):
    return Project(samescore)

"""What the commands really print and write. These run in a folder that has a copy of examples/."""

import json
import os
import shlex
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

import samescore as ss
from samescore._cli import application

_TABLE = "score examples/predictions.csv --target label"
_SUITE = """
models:
  words: {path: "examples/word_list.py:sentiment", gpus: 0}
  broken: {path: "broken.py:model", gpus: 0}
datasets:
  first: {task: classification, data: examples/reviews.tsv, target: label, by: label}
  second: {task: classification, data: examples/reviews.tsv, target: label}
groups:
  both: [first, second]
"""


def command(line):
    """Run it in this process, and leave no trace there."""
    with mock.patch.dict(os.environ), mock.patch("samescore._comm.world._session", None):
        return CliRunner().invoke(application(), shlex.split(line))


def printed(line):
    ran = command(f"{line} --json")
    assert ran.stdout, ran.stderr or ran.exception
    return json.loads(ran.stdout)


def one_run():
    model = "--model examples/word_list.py:sentiment --gpus 0"
    return printed(f"run {model} --data examples/reviews.tsv --target label --executor inline")


def suite_run(flags="--out runs/all"):
    """A suite with slices, a group, and a model that fails."""
    Path("broken.py").write_text("def model(batch):\n    return 1 / 0\n")
    Path("all.yaml").write_text(_SUITE)
    return printed(f"run all.yaml --executor inline {flags}")


def comparison(flags):
    """A classifier with slices. The flags may name a second one, swapped.csv."""
    text = Path("examples/predictions.csv").read_text()
    Path("swapped.csv").write_text(text.replace("logit_0,logit_1", "logit_1,logit_0"))
    scores = "--prediction logit_0 --prediction logit_1 --metrics 'accuracy,auroc(scores=logits)'"
    return printed(f"{_TABLE} {scores} --by language {flags}")


def _bad_mask():
    import numpy as np

    def image(*shape):
        return {"image_id": 42, "labels": [1], "scores": [0.9], "masks": np.ones((1, *shape), bool)}

    try:
        ss.metrics.Coco(iou_type="segm")([image(40, 50), image(50, 40)], [image(40, 50), image(40, 50)])
    except ss.InputError as error:
        return str(error)


def _unpaired_ids():
    def refusal(gold):
        Path("gold.csv").write_text("id,label\n" + "".join(f"{each},1\n" for each in gold))
        flags = "--references gold.csv --id id --prediction guess --target label --metrics accuracy"
        return str(command(f"score run.jsonl {flags}").exception)

    ids = list(range(910))
    Path("run.jsonl").write_text("".join(f'{{"id": {each}, "guess": 1}}\n' for each in ids))
    return f"{refusal(each for each in ids if each not in (17, 408))}\n{refusal([*ids, 33])}"


def _bad_suite():
    keys = [
        "task: generate",
        "data: examples/questions.jsonl",
        "input: question",
        "target: answer",
        "metric: bleu",
    ]
    Path("suite.yaml").write_text("models:\n  m: org/model\ndatasets:\n  wmt:\n    " + "\n    ".join(keys))
    return str(command("run suite.yaml").exception)


def _saved_files():
    """The page has saved them."""
    return "\n".join(str(path.relative_to("runs/guesses")) for path in Path("runs/guesses").rglob("*"))


#: For each page with a block of JSON or of plain text, where the real thing comes from.
REAL = {
    "command-line": one_run,
    "vision": _bad_mask,
    "files": _unpaired_ids,
    "report": _saved_files,
    "suite-file": _bad_suite,
    "suites": suite_run,
}

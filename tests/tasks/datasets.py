"""Datasets from a few keys, and their scores for given predictions."""

import json
from pathlib import Path

import samescore as ss
from samescore._data.dataset import Predicted
from samescore._data.reading import read_dataset
from samescore._models.backend import Backend
from samescore._models.spec import ModelSpec
from samescore._suite.config.file import parse_suite
from tests.ranks import ROOT


class Able(Backend):
    """It answers any request, and is never loaded."""

    recognises = find = open = None


class Own(Able):
    runs_user_code = True


def model(labels=None, *, own=False):
    return (Own if own else Able)(ModelSpec(path="m"), "hash", labels)


def dataset(task, data="rows.jsonl", *, own=False, flags=False, at_most=None, name="d", **keys):
    path = f"{ROOT}/examples/word_list.py:sentiment" if own else "org/model"
    tree = {"models": {"m": path}, "datasets": {name: {"task": task, "data": data, **keys}}}
    entry = parse_suite(tree, Path(), flags=flags).datasets[name]
    return read_dataset(name, entry, limit=at_most, own_models=own, flags=flags)


def rows(file="rows.jsonl", /, **columns):
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    Path(file).write_text("".join(json.dumps(record) + "\n" for record in records))


def asked(found, *, own=False):
    return found.model_input(model(own=own))


def graded(found, prediction, labels=None, **details):
    [batch] = found.graded("m", model(labels), [Predicted(range(len(prediction)), prediction, details)])
    return batch


def scored(found, prediction, labels=None):
    """For metrics that share one reading."""
    batch = graded(found, prediction, labels)
    metrics = [{label: each} if label else each for label, each in found.metrics_for("m", model(labels))]
    evaluator = ss.Evaluator(metrics, keep_samples=True)
    evaluator.add(batch.prediction, batch.target, inputs=batch.inputs, slices=batch.slices)
    return evaluator.compute()

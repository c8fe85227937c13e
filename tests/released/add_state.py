"""Stores states of a new metric, with a few samples of its first row in the catalogue.

    python -m tests.released.add_state fbeta-1 'fbeta(beta=2)'

A third argument gives another number of samples than 8. A file in added/ is written once, and never again.
"""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np

import samescore as ss
from samescore._specs import parse
from tests.released.test_stored_states import restored

ADDED = Path(__file__).parent / "added"
KINDS = ("totals", "samples")


def evaluator_of(spec, kind, data=None, first_id=0):
    evaluator = ss.Evaluator(spec, keep_samples=kind == "samples", comm="local")
    if data is not None:
        prediction, target, inputs = data
        ids = first_id + np.arange(len(prediction)) if kind == "samples" else None
        evaluator.add(prediction, target, inputs=inputs, ids=ids)
    return evaluator


def pinned(evaluator):
    result = evaluator.compute()
    return {"count": result.count, "scores": dict(result)}


def plain(array):
    if isinstance(array, np.generic):
        return array.item()
    return {"$array": array.ravel().tolist(), "dtype": str(array.dtype), "shape": array.shape}


def samples_for(spec, count):
    from tests.catalogue import all_cases

    cases = [case for case in all_cases() if parse(case.spec)[0].name == parse(spec)[0].name]
    case = next((case for case in cases if case.spec == spec), cases[0])
    prediction, target, inputs = (*case.data(np.random.default_rng(1)), None)[:3]
    inputs = inputs and {name: column[:count] for name, column in inputs.items()}
    samples = [prediction[:count], None if target is None else target[:count], inputs]
    return json.loads(json.dumps(samples, default=plain), object_hook=restored)


def add_state(name, spec, count=8):
    data = samples_for(spec, int(count))
    states = {kind: evaluator_of(spec, kind, data).state() for kind in KINDS}
    total, scores = evaluator_of(spec, "totals"), {}
    for situation in ("alone", "merged"):
        total.merge(states["totals"])
        scores[situation] = pinned(total)
    files = {f"{kind}.state": state.to_bytes() for kind, state in states.items()}
    files["case.json"] = json.dumps({"spec": spec, "data": data, **scores}, default=plain)
    with zipfile.ZipFile(ADDED / f"{name}.zip", "x") as archive:
        for file, content in files.items():
            archive.writestr(zipfile.ZipInfo(file), content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    add_state(*sys.argv[1:])

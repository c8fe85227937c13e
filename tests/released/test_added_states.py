"""Stored states of the metrics that format-1/states.zip lacks still load, and merge with new ones.

Each file in added/ holds a spec, a few samples, a state with their totals, a state that keeps them, and the scores of
that time, once and twice over. It must never be written again.
"""

import json
import zipfile

import pytest

import samescore as ss
from samescore._engine.metric import declaration_of
from samescore._specs import catalogue, parse, resolve
from tests.released.add_state import ADDED, KINDS, evaluator_of
from tests.released.test_stored_states import CASES, assert_scores, restored

NAMES = sorted(path.stem for path in ADDED.glob("*.zip"))


def read(name, file):
    with zipfile.ZipFile(ADDED / f"{name}.zip") as archive:
        return archive.read(file)


def case_of(name):
    return json.loads(read(name, "case.json"), object_hook=restored)


def test_every_built_in_metric_has_a_stored_state():
    specs = [spec for spec, _ in CASES.values()] + [case_of(name)["spec"] for name in NAMES]
    missing = set(catalogue()) - {parse(spec)[0].name for spec in specs}
    assert not missing, "For each, run: python -m tests.released.add_state NAME-1 SPEC"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", NAMES)
def test_a_stored_state_gives_its_scores_alone_and_merged_with_a_new_one(name, kind):
    case, state = case_of(name), ss.State.from_bytes(read(name, f"{kind}.state"))
    alone = evaluator_of(case["spec"], kind)
    alone.merge(state)
    assert_scores(alone.compute(), case["alone"])

    ((_, metric),) = resolve(case["spec"])
    if not declaration_of(metric).is_scorer:  # New samples would need its model, or its worker processes.
        merged = evaluator_of(case["spec"], kind, case["data"], first_id=100)
        merged.merge(state)
        assert_scores(merged.compute(), case["merged"])

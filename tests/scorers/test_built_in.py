"""What holds for every built-in scorer."""

import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

import samescore as ss
from samescore._engine.batch import Batch
from samescore.metrics._text.references import References
from samescore.scorers import BertScore, Comet, Similarity
from tests.ranks import run_ranks
from tests.scorers import tiny
from tests.scorers.tiny import OUTPUTS, REFERENCES, SOURCES

pytestmark = pytest.mark.slow

INPUTS = {"source": SOURCES}
KINDS = {
    "da": (Comet, "da"),
    "unite": (Comet, "unite"),
    "bertscore": (BertScore, "encoder"),
    "similarity": (Similarity, "encoder"),
}


def make(name, **options):
    kind, model = KINDS[name]
    return kind(model=tiny.build(model), **options)


@pytest.fixture(params=KINDS)
def scorer(request):
    return make(request.param)


def each(scorer, outputs=OUTPUTS, references=REFERENCES):
    return scorer.score(outputs, references, INPUTS).tolist()


def model_of(scorer):
    return replace(scorer).load("cpu")


@pytest.fixture
def passes(scorer):
    """The shape of the ids in each forward pass, starting from an empty memory."""
    shapes, model = [], model_of(scorer)
    model.memory.__init__()
    hook = model.encoder.network.register_forward_pre_hook(
        lambda _, __, given: shapes.append(tuple(given["input_ids"].shape)), with_kwargs=True
    )
    yield shapes
    hook.remove()


def test_naming_a_scorer_imports_no_torch_and_a_missing_extra_is_named():
    script = """
import sys
import samescore as ss
evaluator = ss.Evaluator("comet, bertscore, similarity")
assert "torch" not in sys.modules and "transformers" not in sys.modules
sys.modules["torch"] = None
evaluator.add(["a"], ["a"])
"""
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60).stderr
    assert "InputError: comet needs torch. Install the extra `models`" in stderr


def test_the_batch_size_bounds_a_forward_pass_and_barely_moves_a_score(scorer, passes):
    small = each(replace(scorer, batch_size=2))
    assert max(rows for rows, _ in passes) == 2
    assert small == pytest.approx(each(scorer), abs=1e-5)


def test_one_long_text_does_not_pad_the_short_ones(scorer, passes):
    texts = [first + second for first in "abcdef" for second in "ghijk"]
    scorer.score([*texts, "long " * 20], [*texts, "a"], {"source": [*texts, "a"]})
    assert sum(rows * length for rows, length in passes) < 31 * tiny.LIMIT


def test_what_was_scored_before_changes_no_bit(scorer, passes):
    alone = each(scorer)
    model_of(scorer).memory.__init__()
    scorer.score(OUTPUTS[:5], REFERENCES[:5], {"source": SOURCES[:5]})
    each(replace(scorer, batch_size=3))
    each(scorer, outputs=SOURCES)
    assert each(scorer) == each(scorer, references=References(REFERENCES)) == alone


@pytest.mark.parametrize("scorer", ["da", "bertscore", "similarity"], indirect=True)
def test_a_second_system_encodes_only_its_own_outputs(scorer, passes):
    each(scorer)
    passes.clear()
    each(replace(scorer), outputs=OUTPUTS[::-1], references=list(REFERENCES))
    assert sum(rows for rows, _ in passes) == len(OUTPUTS)


@pytest.mark.parametrize("scorer", ["similarity"], indirect=True)
def test_the_memory_of_references_is_bounded(scorer, passes, monkeypatch):
    monkeypatch.setattr("samescore._models.hf.encoders.encoder._MEMORY_BYTES", 2000)  # Room for one column.
    for references in (REFERENCES, SOURCES, SOURCES, REFERENCES):
        each(scorer, references=references)
    assert sum(rows for rows, _ in passes) == (4 + 3) * len(OUTPUTS)


def test_states_merge_across_batch_sizes_but_not_across_dtypes():
    first = ss.Evaluator(make("da", batch_size=3))
    first.add(OUTPUTS, REFERENCES, inputs=INPUTS)
    second = ss.Evaluator(make("da"))
    second.merge(first.state())
    assert second.compute() == first.compute()
    with pytest.raises(ss.InputError, match="bfloat16"):
        ss.Evaluator(make("da", dtype="bfloat16")).merge(first.state())


def test_dtype_sets_the_precision_and_a_training_loop_does_not(scorer):
    import torch

    exact, random = each(scorer), torch.get_rng_state()
    with torch.autocast("cpu", torch.bfloat16):
        assert each(scorer) == exact
    rough = each(replace(scorer, dtype=torch.bfloat16))
    assert rough != exact
    assert rough == pytest.approx(exact, abs=0.05)
    assert torch.equal(torch.get_rng_state(), random)


def test_float32_is_not_rounded_to_tf32(scorer):
    import torch

    model_of(scorer).memory.__init__()
    seen = set()
    with torch.nn.modules.module.register_module_forward_hook(
        lambda *_: seen.add(torch.backends.cudnn.conv.fp32_precision)
    ):
        each(scorer)
    assert (seen, torch.backends.cudnn.conv.fp32_precision) == ({"ieee"}, "tf32")


def test_all_work_stays_on_the_device_until_the_scores_come_back(scorer):
    """The meta device refuses to mix with the CPU, as a GPU does, but holds no values to bring back."""
    opener, *arguments = scorer._recipe()
    model = opener(*arguments, "float32", "meta")

    def without_mask(network, _, given):  # transformers would look at its values.
        tensors = (*given.values(), *network.parameters(), *network.buffers())
        assert all(getattr(tensor, "is_meta", True) for tensor in tensors)
        return (), given | {"attention_mask": None}

    model.encoder.network.register_forward_pre_hook(without_mask, with_kwargs=True)
    with pytest.raises(NotImplementedError, match="Cannot copy out of meta tensor"):
        scorer._run(model, Batch(OUTPUTS, REFERENCES, INPUTS))


def test_an_interval_is_that_of_the_mean_of_the_scores(scorer):
    interval = scorer(OUTPUTS, REFERENCES, inputs=INPUTS).interval(scorer.name)
    plain = ss.metrics.Mean()(each(scorer)).interval("mean")
    assert (interval.low, interval.high) == pytest.approx((plain.low, plain.high), abs=1e-12)


def test_a_gpu_that_is_not_there_is_an_error(scorer):
    with pytest.raises(ss.DeviceError, match="cuda:99"):
        scorer.load("cuda:99")


def test_no_samples_give_no_scores(scorer):
    assert scorer.score([], [], {"source": []}).shape == (0,)


@pytest.mark.parametrize(
    ("column", "value", "complaint"),
    [
        ("prediction", None, r"prediction\[1\] is None, but a string is needed"),
        ("prediction", [5, 6], r"prediction\[1\] is \[5, 6\]"),
        ("target", [], r"target\[1\] has no reference"),
        ("target", ["b", "\udc80"], r"target\[1\] holds the lone surrogate U\+DC80"),
        ("source", 1.5, r"source\[1\] is 1.5"),
    ],
)
def test_a_bad_row_is_named(column, value, complaint):
    columns = {"prediction": ["a", "b"], "target": ["a", "b"], "source": ["a", "b"], column: ["a", value]}
    with pytest.raises(ss.InputError, match=complaint):
        make("da")(columns.pop("prediction"), columns.pop("target"), inputs=columns)


@pytest.mark.parametrize(
    "spec", ["comet(batch_size=0)", "similarity(dtype=int8)", "bertscore(layer=0)", "comet(model=5)"]
)
def test_a_bad_option_is_refused_before_anything_loads(spec):
    with pytest.raises(ss.InputError, match=spec.partition("(")[2].partition("=")[0]):
        ss.Evaluator(spec)


def test_a_subclass_may_replace_score():
    @dataclass(frozen=True, kw_only=True)
    class Close(Similarity):
        def score(self, prediction, target, inputs):
            return super().score(prediction, target, inputs) > 0.9999

    same = np.mean(np.array(OUTPUTS) == np.array(REFERENCES))
    assert dict(Close(model=tiny.build("encoder"))(OUTPUTS, REFERENCES)) == {"close": same}


def spread_and_alone():
    def step(_, rows):
        sources, outputs, references = (list(column) for column in zip(*rows, strict=True))
        return {"prediction": outputs, "target": references, "inputs": {"source": sources}}

    scorers = {name: make(name) for name in KINDS}
    options = {"step": step, "collate": list, "batch_size": 7, "progress": False}
    results = [ss.evaluate(str, tiny.SAMPLES, scorers, comm=comm, **options) for comm in (None, "local")]
    return [result.to_json() for result in results], scorers["da"].device


def test_any_number_of_ranks_gives_the_same_bits_even_if_one_has_no_batch():
    for name in KINDS:
        make(name)
    first, *others = run_ranks(spread_and_alone, 3, init={"device": "cpu"}, limit=300).values
    (spread, alone), device = first
    assert (spread, device, others) == (alone, "cpu", [first, first])

"""A sweep of adapters over one base model."""

import json
from pathlib import Path

import pytest
import yaml
from pyarrow import parquet

from tests.models import tiny

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning:peft")]

#: The last two change weights of the base model.
ADAPTERS = {
    "first": {},
    "dora": {"use_dora": True, "target_modules": ["k_proj", "up_proj"]},
    "biased": {"bias": "all"},
    "pissa": {"init_lora_weights": "pissa"},
}


def save_adapter(name, layers=2, **settings):
    import peft

    module, _ = tiny.build("unused", "llama", attention_bias=True, num_hidden_layers=layers)
    model = peft.get_peft_model(module, peft.LoraConfig(r=2, **settings))
    for parameter in model.parameters():
        parameter.data += 0.1 * parameter.requires_grad
    model.save_pretrained(name)


@pytest.fixture
def sweep(samescore):
    """Runs the named adapters, where "base" has none. Returns the document, and each model's predictions."""
    tiny.build("base", "llama", attention_bias=True)
    for name, settings in ADAPTERS.items():
        save_adapter(name, **settings)
    rows = [{"input": f"Is it {number}?", "choices": ["yes", "no"], "target": 0} for number in range(4)]
    Path("rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    dataset = {"task": "multiple_choice", "data": "rows.jsonl", "prompt": "{input}", "batch_size": 2}

    def run(names, *flags):
        models = {name: {"path": "base"} | ({} if name == "base" else {"adapter": name}) for name in names}
        suite = {"models": models, "datasets": {"d": dataset | {"choices": "choices", "target": "target"}}}
        Path("suite.yaml").write_text(yaml.safe_dump(suite, sort_keys=False))
        ran = samescore("run", "suite.yaml", "--out", "out", "--json", "--device", "cpu", *flags)
        assert ran.out, ran.err
        paths = {name: Path(f"out/predictions/{name}_d.parquet") for name in names}
        found = {name: parquet.read_table(path).to_pydict() for name, path in paths.items() if path.exists()}
        return json.loads(ran.out), found

    return run


def test_the_base_is_loaded_once_and_each_adapter_has_the_bits_that_it_has_alone(sweep, monkeypatch):
    from samescore._models.hf import loading

    names, loads, load = ["biased", "first", "pissa", "dora", "base"], [], loading._load_weights
    alone = {name: sweep([name], "--executor", "inline")[1][name] for name in names}
    assert len(set(map(repr, alone.values()))) == len(names)
    monkeypatch.setattr(loading, "_load_weights", lambda *given: loads.append(given[0]) or load(*given))
    assert (sweep(names, "--executor", "inline")[1], loads) == (alone, [])
    assert sweep(names, "--executor", "inline", "--fresh")[1] == alone
    assert [spec.adapter and Path(spec.adapter).name for spec in loads] == ["biased", None, "pissa"]

    shared = ["dora", "base", "first"]
    assert sweep(shared, "--workers", 2, "--fresh")[1] == {name: alone[name] for name in shared}


def test_an_adapter_that_does_not_fit_fails_alone(sweep):
    save_adapter("deeper", layers=3)
    _, expected = sweep(["base", "first"], "--executor", "inline")
    document, found = sweep(["deeper", "base", "first"], "--executor", "inline", "--fresh")
    (failure,) = document["failures"]
    assert (failure["model"], "does not fit" in failure["error"], found) == ("deeper", True, expected)


def test_an_adapter_shares_the_memory_of_its_base(sweep):
    from samescore._models.backends import open_model
    from samescore._models.spec import ModelSpec

    def addresses(model):
        return {each.data_ptr() for each in model.hf_model.module.parameters()}

    base = tiny.opened("base")
    assert addresses(base) < addresses(open_model(ModelSpec(path="base", adapter="first"), "cpu", base=base))

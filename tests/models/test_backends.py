"""Fingerprints follow what determines a model's answers, and nothing else."""

import json
import shutil

import pytest

from samescore._errors import InputError
from samescore._models.backends import find_model
from samescore._models.hf.snapshots import files_fingerprint
from samescore._models.python.source import source_fingerprint
from samescore._models.spec import ModelSpec

CONFIG = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
FILES = {
    "config.json": json.dumps(CONFIG),
    "model.safetensors": "weights",
    "tokenizer.json": "{}",
    "pytorch_model.bin": "the same weights",
    "onnx/config.json": "{}",
    "README.md": "Read me.",
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def found(path, **options):
    return find_model(ModelSpec(path=str(path), **options), download=False)


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "model", FILES)


@pytest.mark.parametrize(
    "name",
    [
        *("model.safetensors", "tokenizer.json", "spiece.model", "merges.txt", "generation_config.json"),
        *("chat_template.jinja", "additional_chat_templates/default.jinja", "preprocessor_config.json"),
    ],
)
def test_a_file_that_the_model_reads_counts(folder, name):
    before = found(folder).fingerprint
    assert found(write(folder, {name: '{"a": 1}'})).fingerprint != before


def test_the_place_and_the_bystanders_do_not_count(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    write(
        copy, dict.fromkeys(["trainer_state.json", "log.txt", "pytorch_model.bin", "step-9/config.json"], "9")
    )
    assert found(copy, gpus=4, concurrency=2, timeout=1).fingerprint == found(folder).fingerprint


def test_the_options_that_change_answers_count(folder):
    options = [{}, {"dtype": "bfloat16"}, {"chat": False}, {"max_length": 64}]
    assert len({found(folder, **each).fingerprint for each in options}) == len(options)


def test_every_shard_counts_and_must_be_there(folder):
    (folder / "model.safetensors").unlink()
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    write(folder, {"model.safetensors.index.json": index, "one.safetensors": "1"})
    with pytest.raises(InputError, match=r"has no file two\.safetensors"):
        found(folder)
    assert len({found(write(folder, {"two.safetensors": each})).fingerprint for each in "23"}) == 2


def test_remote_code_must_be_allowed_and_then_counts(folder):
    code = {"auto_map": {"AutoModelForCausalLM": "code.Novel"}}
    found(write(folder, {"config.json": CONFIG | code})).check(
        "generation", images=False
    )  # A known architecture.
    write(folder, {"config.json": code | {"model_type": "novel", "architectures": ["Novel"]}})
    with pytest.raises(InputError, match="set trust_remote_code: true"):
        found(folder).check("generation", images=False)
    versions = [found(write(folder, {"code.py": each}), trust_remote_code=True) for each in "12"]
    versions[0].check("generation", images=False)
    assert versions[0].fingerprint != versions[1].fingerprint


@pytest.mark.parametrize(
    ("architecture", "able"),
    [
        ("GPT2LMHeadModel", {"generation", "multiple_choice", "perplexity"}),
        ("T5ForConditionalGeneration", {"generation", "multiple_choice"}),
        ("BertForSequenceClassification", {"classification", "regression"}),
        ("ViTForImageClassification", {"images"}),
        ("BertForMaskedLM", set()),
    ],
)
def test_a_model_is_held_to_what_its_head_can_do(folder, architecture, able):
    config = {"architectures": [architecture], "is_encoder_decoder": architecture.startswith("T5")}
    backend = found(write(folder, {"config.json": config}))
    for task in ("classification", "regression", "images", "generation", "multiple_choice", "perplexity"):
        arguments = {"request": task.replace("images", "classification"), "images": task == "images"}
        if task in able:
            backend.check(**arguments)
        else:
            with pytest.raises(InputError, match=r"cannot do|no weights for a head"):
                backend.check(**arguments)


def test_labels_come_in_the_order_of_the_outputs(folder):
    config = {"architectures": ["BertForSequenceClassification"]}
    assert found(folder).labels is None
    assert found(write(folder, {"config.json": config})).labels == ["LABEL_0", "LABEL_1"]
    named = {"id2label": {str(place): f"class {place}" for place in sorted(range(12), key=str)}}
    assert found(write(folder, {"config.json": config | named})).labels == [f"class {n}" for n in range(12)]


@pytest.mark.parametrize(
    ("files", "options", "complaint"),
    [
        ({"config.json": "{"}, {}, r"Cannot read config\.json"),
        ({"config.json": "[]"}, {}, "does not hold a JSON dict"),
        ({"adapter_config.json": "{}"}, {}, "Merge it into its base model"),
        ({}, {"revision": "v2"}, "is a folder, which has no revision"),
    ],
)
def test_an_unusable_model_is_refused(folder, files, options, complaint):
    with pytest.raises(InputError, match=complaint):
        found(write(folder, files), **options)


def test_a_python_file_counts_with_the_neighbours_that_it_imports(tmp_path):
    imported = {
        "direct.py": "import model, indirect",
        "indirect.py": "",
        "late.py": "",
        "by_name.py": "",
        "package/__init__.py": "",
        "package/part.py": "from .sibling import x",
        "package/sibling.py": "",
    }
    main = "import os, direct\nfrom package import part\ndef f():\n  import late\n  __import__('by_name')"
    write(tmp_path, {"model.py": main, **imported})
    seen = {source_fingerprint(tmp_path / "model.py")}
    assert (
        source_fingerprint(write(tmp_path, {"unused.py": "", "package/unused.py": ""}) / "model.py") in seen
    )
    for name, content in imported.items():
        seen.add(source_fingerprint(write(tmp_path, {name: f"{content}\n# changed"}) / "model.py"))
    assert len(seen) == len(imported) + 1
    assert found(f"{tmp_path}/model.py:f").fingerprint != found(f"{tmp_path}/model.py:g").fingerprint


def test_the_files_that_a_python_model_declares_count(tmp_path):
    seen = set()
    for files in ({"model.py": "", "tables/a": "1"}, {"tables/a": "2"}, {"tables/b": ""}):
        seen.add(found(f"{write(tmp_path, files)}/model.py:f", files=[str(tmp_path / "tables")]).fingerprint)
    assert len(seen) == 3


def test_an_endpoint_counts_by_where_and_what_it_serves():
    url = "http://localhost:8000/v1"
    same = found("a", url=f"{url}/", concurrency=1, timeout=1, retries=0, key_variable="OTHER")
    others = [found("b", url=url), found("a", url=f"{url}0"), found("a", url=url, chat=False)]
    others += [found("a", url=url, **{name: {"a": 1}}) for name in ("extra_body", "chat_template_kwargs")]
    assert same.fingerprint == found("a", url=url).fingerprint
    assert len({each.fingerprint for each in [same, found("a", url=url, revision="2"), *others]}) == 7


@pytest.mark.parametrize("url", ["http://me:secret@localhost/v1", "http://localhost/v1?key=secret", "secret"])
def test_a_url_that_may_hold_a_secret_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="An endpoint's url") as caught:
        found("a", url=url)
    assert "secret" not in str(caught.value)


def test_a_scorers_model_counts_with_its_modules(folder):
    modules = [
        {"path": "", "type": "Transformer"},
        {"path": "1", "type": "Pooling"},
        {"path": "2", "type": "Dense"},
    ]
    write(folder, {"modules.json": modules, "2/model.safetensors": ""})
    names = ["model.safetensors", "1/config.json", "2/model.safetensors"]
    seen = {files_fingerprint(str(folder), download=False)}
    seen |= {files_fingerprint(str(write(folder, {name: "{}"})), download=False) for name in names}
    assert len(seen) == len(names) + 1


def test_a_comet_checkpoint_counts_with_the_encoder_that_it_names(tmp_path):
    listing = f"pretrained_model: {tmp_path}/encoder\n"
    folder = write(tmp_path / "comet", {"hparams.yaml": listing, "checkpoints/model.ckpt": ""})
    seen = set()
    for tokenizer in ("{}", "[]"):
        write(tmp_path / "encoder", {"config.json": "{}", "tokenizer.json": tokenizer})
        seen.add(files_fingerprint(str(folder), download=False))
    assert len(seen) == 2


def test_a_comet_checkpoint_counts_with_its_settings(tmp_path):
    seen = set()
    for files in ({"hparams.yaml": "", "checkpoints/model.ckpt": ""}, {"hparams.yaml": "a"}):
        checkpoint = write(tmp_path, files) / "checkpoints/model.ckpt"
        seen |= {files_fingerprint(str(each), download=False) for each in (tmp_path, checkpoint)}
    assert len(seen) == 2

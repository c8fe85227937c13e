"""Classification and regression, against transformers on one sample at a time."""

import hashlib

import numpy as np
import pytest

from samescore._errors import InputError, RowError
from samescore._models.backends import find_model, open_model
from samescore._models.requests import ModelInput
from samescore._models.spec import ModelSpec
from tests.models import tiny

HEAD = {"auto": "AutoModelForSequenceClassification"}


@pytest.fixture
def pictures(tmp_path):
    """Of several sizes and modes."""
    from PIL import Image

    images = []
    for place, mode in enumerate(["RGB", "L", "RGBA", "P"]):
        noise = np.random.default_rng(place).integers(0, 256, (9 + place, 14 - place, 3), np.uint8)
        Image.fromarray(noise).resize((300, 240 + 40 * place)).convert(mode).save(
            path := tmp_path / f"{mode}.png"
        )
        images.append([str(path), hashlib.sha256(path.read_bytes()).hexdigest()])
    return ModelInput(task="classification", size=len(images), images=images)


def in_rgb(model_input):
    from PIL import Image

    return [Image.open(path).convert("RGB") for path, _ in model_input.images]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings", "limit"),
    [
        ("bert", {"num_labels": 3}, 64),
        ("roberta", {"num_labels": 1}, 63),
        ("gpt2", {"pad_token_id": None}, 64),
        ("llama", {"pad_token_id": 2}, 64),
    ],
)
@pytest.mark.parametrize(
    "texts", [[["a"], ["long " * 30], ["some text"]], [["a", "b"], ["c", "d" * 99], ["e", ""]]]
)
def test_texts_and_pairs_give_the_logits_of_each_alone(kind, settings, limit, texts, tmp_path):
    module, tokenizer = tiny.build(tmp_path, kind, **HEAD, **settings)
    answers = tiny.opened(tmp_path)(ModelInput(task="classification", size=3, texts=texts))
    for row, logits in zip(texts, answers.prediction, strict=True):
        tokens = tokenizer(*([text] for text in row), truncation=True, max_length=limit, return_tensors="pt")
        assert logits.tolist() == pytest.approx(module(**tokens).logits[0].tolist(), abs=1e-4)
    assert answers.remarks == {f"were cut to the model's limit of {limit} tokens": [False, True, False]}


@pytest.mark.slow
def test_a_model_with_parts_missing_or_replaced_is_refused(tmp_path):
    module, _ = tiny.build(tmp_path, "bert", **HEAD)
    with pytest.raises(InputError, match="has only 64 positions"):
        tiny.opened(tmp_path, max_length=65)
    with pytest.raises(RowError, match=r"input\[1\] is empty"):
        tiny.opened(tmp_path)(ModelInput(task="regression", size=2, texts=[["a"], [""]]))

    pinned = find_model(ModelSpec(path=str(tmp_path)), download=False).spec
    module.classifier.bias.data += 1
    module.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="have changed since this run began"):
        open_model(pinned, "cpu")

    del module.classifier
    module.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"no weights for classifier\.bias"):
        tiny.opened(tmp_path)
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match="has no tokenizer files"):
        tiny.opened(tmp_path)


@pytest.mark.slow
def test_images_give_the_logits_of_each_alone(pictures, tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=5, initializer_range=0.3, **sizes)
    module = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    for part in (module, processor):
        part.save_pretrained(tmp_path / "vit")
    model = tiny.opened(tmp_path / "vit")
    expected = [
        module(**processor(image, return_tensors="pt")).logits[0].tolist() for image in in_rgb(pictures)
    ]
    np.testing.assert_allclose(model(pictures).prediction, expected, atol=1e-4)

    (tmp_path / "L.png").write_bytes(b"no image")
    with pytest.raises(RowError, match=r"input\[1\] is .*L\.png, which has changed"):
        model(pictures)
    pictures.images[1][1] = hashlib.sha256(b"no image").hexdigest()
    with pytest.raises(RowError, match=r"input\[1\] .* cannot be read as an image"):
        model(pictures)


@pytest.mark.upstream
def test_a_timm_checkpoint_gives_timms_own_logits(pictures):
    import timm
    import torch

    name = "timm/resnet18.a1_in1k"
    module = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    expected = module(torch.stack([prepare(image) for image in in_rgb(pictures)])).detach()
    backend = find_model(ModelSpec(path=name), download=True)
    backend.check("classification", images=True)
    assert len(backend.labels) == 1000
    np.testing.assert_allclose(open_model(backend.spec, "cpu")(pictures).prediction, expected, atol=1e-4)

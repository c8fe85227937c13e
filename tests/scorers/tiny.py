"""Tiny models whose random weights are the same everywhere. This runs under transformers 4 and 5."""

import functools
import hashlib
import json
import shutil
import string
import tempfile
import zlib
from pathlib import Path

import numpy as np

LIMIT = 60  # Tokens, which here are characters. COMET's real encoders take 510.
WIDTH, LAYERS = 16, 3

# Source, translation, reference.
SAMPLES = [
    ("ein roter drachen", "a red kite", "the red kite"),
    ("wir essen suppe", "we eat soup", "we eat soup"),
    ("guten morgen", "", "good morning"),
    ("", "nothing came", "no source"),
    ("leer", "empty reference", ""),
    ("kurz", "a long output, " * 6, "short"),
    ("eine lange quelle, " * 5, "short", "brief"),
    ("zusammen sind diese beiden viel zu lang", "together these two are far too long", "jointly too long"),
    ("猫 und 犬 😀", "  Cats\tand dogs  ", "cats & dogs"),
    ("sonderzeichen", "a <pad> and a </s> inside", "special tokens"),
    ("ja", "yes", "a long reference, " * 5),
    ("wir essen suppe", "we ate soup at noon", "we eat soup"),
]
SOURCES, OUTPUTS, REFERENCES = (list(column) for column in zip(*SAMPLES, strict=True))

_KIWI = {"class_identifier": "unified_metric", "input_segments": ["mt", "src"], "layer_norm": False}
_DA = {"class_identifier": "regression_metric"}
_QE = {"class_identifier": "referenceless_regression_metric"}
_XL = {"encoder_model": "XLM-RoBERTa-XL"}
#: Each kind of COMET model: its settings, and under "listed" what hparams.yaml says differently.
COMETS = {
    "da": _DA | {"layer_transformation": "sparsemax", "layer_norm": False},
    "da-xl-normalised": _DA | _XL | {"final_activation": "Sigmoid"},
    "da-max-of-one-layer": _DA | {"pool": "max", "layer": 2, "hidden_sizes": [8]},
    "da-listing-is-stale": _DA | {"pool": "cls", "listed": {"pool": "max", "layer_norm": False}},
    "qe": _QE | {"activations": "Softplus", "hidden_sizes": [12, 8, 4]},
    "qe-xl-default-pool": _QE | _XL | {"pool": "default"},
    "kiwi": _KIWI
    | {"layer_transformation": "sparsemax", "listed": {"layer_transformation": "sparsemax_patch"}},
    "kiwi-xl": _KIWI | _XL | {"layer_transformation": "sparsemax_patch"},
    "kiwi-one-layer": _KIWI | {"sent_layer": 1, "word_level_training": True, "word_layer": 2},
    "unite": {"class_identifier": "unified_metric"},
    "unite-reference-only": _KIWI | {"input_segments": ["mt", "ref"]},
}


def seeded(name, shape):
    """The weight of this name, at a scale at which every part of the network shows in the score."""
    import torch

    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(tuple(shape))
    if name.endswith(("Norm.weight", "norm.weight", "gamma")):
        return torch.tensor(1 + values / 4).float()
    return torch.tensor(values / (shape[1] ** 0.5 if len(shape) == 2 else 2)).float()


def reseed(module, spared=()):
    for name, parameter in module.named_parameters():
        if not name.startswith(spared):
            parameter.data = seeded(name, parameter.shape)
    return module


def write_encoder(folder, xl=False, **config):
    """An XLM-R's config and tokenizer, without weights."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    special = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces = [*special, "▁", *string.ascii_letters, *",.&", "<mask>"]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
    tokenizer.add_special_tokens([*special, "<mask>"])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    usual = {
        "model_type": "xlm-roberta-xl" if xl else "xlm-roberta",
        "vocab_size": len(pieces),
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 2,
        "max_position_embeddings": LIMIT + 4,
        "type_vocab_size": 1,
        "layer_norm_eps": 1e-5,
    }
    (folder / "config.json").write_text(json.dumps(usual | config))
    roles = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": LIMIT, **roles}))
    return folder


def comet_settings(kind, encoder):
    """The settings that the checkpoint stores, and those that hparams.yaml lists."""
    stored = {"pretrained_model": str(encoder), "hidden_sizes": [12, 8]} | COMETS[kind]
    changes = stored.pop("listed", {})
    return stored, stored | changes


def write_comet(folder, kind, encoder, change=lambda checkpoint: None):
    """The weights that `comet_oracle.py` gives the upstream package's model of this kind."""
    import torch
    import transformers
    import yaml

    stored, listed = comet_settings(kind, encoder)
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(encoder)
        network = transformers.AutoModel.from_config(config, add_pooling_layer=False)
    shapes = {f"encoder.model.{name}": weight.shape for name, weight in network.named_parameters()}
    for name in ("gamma", *(f"scalar_parameters.{layer}" for layer in range(LAYERS + 1))):
        shapes[f"layerwise_attention.{name}"] = (1,)
    features = {"regression_metric": 6, "referenceless_regression_metric": 4}.get(
        stored["class_identifier"], 1
    )
    sizes = [features * WIDTH, *stored["hidden_sizes"], 1]
    for block, size in enumerate(sizes[1:]):
        shapes |= {
            f"estimator.ff.{3 * block}.weight": (size, sizes[block]),
            f"estimator.ff.{3 * block}.bias": (size,),
        }
    checkpoint = {
        "state_dict": {name: seeded(name, shape) for name, shape in shapes.items()},
        "hyper_parameters": stored,
    }
    change(checkpoint)
    (folder / "checkpoints").mkdir(parents=True)
    torch.save(checkpoint, folder / "checkpoints" / "model.ckpt")
    (folder / "hparams.yaml").write_text(yaml.safe_dump(listed))
    return str(folder)


def path(name):
    """Where `build` puts "encoder", "encoder-xl" or a kind of COMET. Every process agrees on it."""
    version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    return Path(tempfile.gettempdir(), f"samescore-tiny-{version}-{name}")


@functools.cache
def build(name):
    if not path(name).exists():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "model")
            if name in COMETS:
                write_comet(folder, name, build("encoder-xl" if "xl" in name else "encoder"))
            else:
                import transformers

                config = transformers.AutoConfig.from_pretrained(write_encoder(folder, xl="xl" in name))
                reseed(transformers.AutoModel.from_config(config)).save_pretrained(folder)
            folder.rename(path(name))
    return str(path(name))


def cached(model, cache, monkeypatch):
    """A hub name for this folder, in a cache of its own and with the hub switched off."""
    from huggingface_hub import constants

    repository, commit = cache / f"models--example--{cache.name}", "0" * 40
    shutil.copytree(model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return f"example/{cache.name}"


def upstream_scores():
    """What `unbabel-comet` 2.2.7 gives `SAMPLES` with each of `COMETS`. `make test-upstream` checks them."""
    return json.loads(Path(__file__).with_name("comet_scores.json").read_text())

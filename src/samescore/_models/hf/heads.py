"""What a Hugging Face model is for, told from its config without importing transformers."""

import functools
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

Head = Literal["text", "image", "causal", "seq2seq"]

AUTO_CLASSES: dict[Head, str] = {
    "text": "AutoModelForSequenceClassification",
    "image": "AutoModelForImageClassification",
    "causal": "AutoModelForCausalLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
}
_WRITERS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "MTModel", "DoubleHeadsModel")


def head_of(config: Mapping[str, Any]) -> Head | None:
    """None for a model with another head, or with none.

    >>> head_of({"architectures": ["GPT2LMHeadModel"]}), head_of({"architectures": ["BertForMaskedLM"]})
    ('causal', None)
    """
    if is_timm(config):
        return "image"
    name = str((config.get("architectures") or [""])[0])
    writer: Head = "seq2seq" if config.get("is_encoder_decoder") else "causal"
    if name.endswith("ForSequenceClassification"):
        return "text"
    if "ForImageClassification" in name:
        return "image"
    if name.endswith(_WRITERS) or name == "EncoderDecoderModel":
        return writer
    offered = [head for head, auto in AUTO_CLASSES.items() if auto in config.get("auto_map", ())]
    if offered:
        return writer if writer in offered else offered[0]
    if name:
        return None
    return "text" if "id2label" in config else writer


def is_timm(config: Mapping[str, Any]) -> bool:
    return "pretrained_cfg" in config


def labels_of(config: Mapping[str, Any]) -> list[str]:
    """With transformers' own defaults, since it leaves those out when it saves a config."""
    if names := config.get("label_names"):
        return [str(name) for name in names]
    if named := config.get("id2label"):
        return [str(named[place]) for place in sorted(named, key=int)]
    count = config.get("num_labels", config.get("num_classes", 2))
    return [f"LABEL_{place}" for place in range(count)]


def needs_remote_code(config: Mapping[str, Any]) -> bool:
    """Many repositories still carry code for an architecture that transformers has since taken in."""
    return bool(config.get("auto_map")) and f'("{config.get("model_type")}",' not in _registry()


@functools.cache
def _registry() -> str:
    found = importlib.util.find_spec("transformers")
    if found is None or found.origin is None:
        return ""
    return Path(found.origin).parent.joinpath("models", "auto", "modeling_auto.py").read_text("utf-8")

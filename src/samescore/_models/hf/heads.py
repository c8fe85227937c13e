"""What a Hugging Face model can do, read from its config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from samescore._errors import InputError
from samescore._models.requests import Request


@dataclass(frozen=True)
class Head:
    #: The class of transformers that loads it.
    auto_class: str
    #: For messages, after the model's name.
    description: str
    requests: tuple[Request, ...]

    def check(self, name: str, request: Request, *, images: bool, task: str | None = None) -> None:
        classifies = request in TEXT.requests
        if request in self.requests and (not classifies or images == (self is IMAGE)):
            return
        work = (task or request).replace("_", " ") + (" of images" if images else " of text") * classifies
        could_choose = classifies and not images and Request.CONTINUATION in self.requests
        hint = " It can choose among the labels as multiple_choice." * could_choose
        raise InputError(f"{name} {self.description}, so it cannot do {work}.{hint}")


TEXT = Head("AutoModelForSequenceClassification", "classifies text", (Request.LOGITS, Request.VALUES))
IMAGE = Head("AutoModelForImageClassification", "classifies images", TEXT.requests)
SEQ2SEQ = Head(
    "AutoModelForSeq2SeqLM", "is a sequence-to-sequence model", (Request.CONTINUATION, Request.GENERATION)
)
CAUSAL = Head("AutoModelForCausalLM", "is a language model", (*SEQ2SEQ.requests, Request.WHOLE_TEXT))

_LANGUAGE_MODELS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "MTModel", "DoubleHeadsModel")


def head_of(config: Mapping[str, Any]) -> Head | None:
    """None for a model with another head, or with none.

    >>> head_of({"architectures": ["GPT2LMHeadModel"]}) is CAUSAL, head_of({"architectures": ["BertForMaskedLM"]})
    (True, None)
    """
    name = str((config.get("architectures") or [""])[0])
    language = SEQ2SEQ if config.get("is_encoder_decoder") else CAUSAL
    if is_timm(config) or "ForImageClassification" in name:
        return IMAGE
    if name.endswith("ForSequenceClassification"):
        return TEXT
    if name.endswith(_LANGUAGE_MODELS) or name == "EncoderDecoderModel":
        return language
    for head in (language, TEXT, IMAGE, CAUSAL, SEQ2SEQ):
        if head.auto_class in config.get("auto_map", ()):
            return head
    if name:
        return None
    return TEXT if "id2label" in config else language


def is_timm(config: Mapping[str, Any]) -> bool:
    return "pretrained_cfg" in config


def labels_of(config: Mapping[str, Any]) -> list[str] | None:
    """A classifier's labels. transformers leaves its default labels out of a saved config, so they are filled in."""
    if head_of(config) not in (TEXT, IMAGE):
        return None
    if names := config.get("label_names"):
        return [str(name) for name in names]
    if named := config.get("id2label"):
        return [str(named[place]) for place in sorted(named, key=int)]
    count = config.get("num_labels", config.get("num_classes", 2))
    return [f"LABEL_{place}" for place in range(count)]

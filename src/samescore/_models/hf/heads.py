"""What a Hugging Face model can do, read from its config."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from samescore._errors import InputError
from samescore._models.requests import Request


@dataclass(frozen=True)
class Head:
    #: The class of transformers that loads it.
    auto_class: str
    #: For messages, after the model's name.
    description: str
    requests: tuple[Request, ...]
    reads: Literal["text", "images", "audio"] = "text"

    def check(self, name: str, request: Request, *, images: bool, task: str | None = None) -> None:
        classifies = request in TEXT.requests
        if request in self.requests and (not classifies or images == (self is IMAGE)):
            return
        work = (task or request).replace("_", " ") + (" of images" if images else " of text") * classifies
        could_choose = classifies and not images and Request.CONTINUATION in self.requests
        hint = " It can choose among the labels as multiple_choice." * could_choose
        if len(self.requests) == 1:
            hint = f" Its task is {self.requests[0]}."
        raise InputError(f"{name} {self.description}, so it cannot do {work}.{hint}")


TEXT = Head("AutoModelForSequenceClassification", "classifies text", (Request.LOGITS, Request.VALUES))
IMAGE = Head("AutoModelForImageClassification", "classifies images", TEXT.requests, "images")
SEQ2SEQ = Head(
    "AutoModelForSeq2SeqLM", "is a sequence-to-sequence model", (Request.CONTINUATION, Request.GENERATION)
)
CAUSAL = Head("AutoModelForCausalLM", "is a language model", (*SEQ2SEQ.requests, Request.WHOLE_TEXT))
TAGGER = Head("AutoModelForTokenClassification", "is a token-classification model", (Request.TAGS,))
READER = Head("AutoModelForQuestionAnswering", "is an extractive question-answering model", (Request.SPAN,))
EMBEDDING = Head("AutoModel", "is a sentence-embedding model", (Request.COSINE,))
WHISPER = Head("AutoModelForSpeechSeq2Seq", "is a speech-recognition model", (Request.TRANSCRIPT,), "audio")
DETECTOR = Head("AutoModelForObjectDetection", "is an object detector", (Request.BOXES,), "images")

#: By the end of the architecture's name.
_BY_NAME = {
    "ForSequenceClassification": TEXT,
    "ForTokenClassification": TAGGER,
    "ForQuestionAnswering": READER,
    "WhisperForConditionalGeneration": WHISPER,
    "ForObjectDetection": DETECTOR,
}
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
    for ending, head in _BY_NAME.items():
        if name.endswith(ending):
            return head
    if name.endswith(_LANGUAGE_MODELS) or name == "EncoderDecoderModel":
        return language
    for head in (language, TEXT, IMAGE, CAUSAL, SEQ2SEQ):
        if head.auto_class in config.get("auto_map", ()):
            return head
    if name:
        return None
    return TEXT if "id2label" in config else language


def unsupported(name: str, architecture: str) -> InputError:
    """For a model of which `head_of` is None.

    >>> print(unsupported("mit-b0", "SegformerForSemanticSegmentation"))  # doctest: +ELLIPSIS
    mit-b0 is a model for semantic segmentation (SegformerForSemanticSegmentation), a task that samescore cannot do...
    """
    words = re.findall("[A-Z][a-z]+|[A-Z]+(?![a-z])", "".join(re.split("For(?=[A-Z])", architecture)[1:]))
    if not words:
        return InputError(
            f"{name} is a {architecture}: it has no weights for a head. Give a model that was trained for the task, "
            "or for sentence_similarity one that sentence-transformers saved."
        )
    kind = " ".join(word if word.isupper() else word.lower() for word in words)
    return InputError(
        f"{name} is a model for {kind} ({architecture}), a task that samescore cannot do by itself. "
        "Give a model that was trained for your task, or run this one from your own Python, as file.py:name."
    )


def is_timm(config: Mapping[str, Any]) -> bool:
    return "pretrained_cfg" in config


def has_timm_backbone(config: Mapping[str, Any]) -> bool:
    """Older configs name it as `backbone`."""
    if backbone := config.get("backbone_config"):
        return bool(backbone.get("model_type") == "timm_backbone")
    return bool(config.get("backbone") and config.get("use_timm_backbone", True))


def labels_of(config: Mapping[str, Any]) -> list[str] | None:
    """A head's labels. transformers leaves its default labels out of a saved config, so they are filled in."""
    if head_of(config) not in (TEXT, IMAGE, TAGGER, DETECTOR):
        return None
    if names := config.get("label_names"):
        return [str(name) for name in names]
    if named := config.get("id2label"):
        return [str(named[place]) for place in sorted(named, key=int)]
    count = config.get("num_labels", config.get("num_classes", 2))
    return [f"LABEL_{place}" for place in range(count)]

"""A batch of requests to a model, and its replies. Both are plain data, so they can be hashed, stored and sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Protocol, Self, TypedDict

import numpy as np


class Request(StrEnum):
    """What a back end is asked for. The values are part of saved batches' keys, so they never change."""

    #: A classification head's logits for `texts` or `images`: an array (samples, classes).
    LOGITS = "classification"
    #: A regression head's outputs for the same: an array (samples, outputs).
    VALUES = "regression"
    #: The log-likelihood of each of `choices` after its context: a list of floats for each sample.
    CONTINUATION = "multiple_choice"
    #: The likelihood of a whole text: a float32 array of each token's loss, for each sample.
    WHOLE_TEXT = "perplexity"
    #: The text that follows a prompt: a string for each sample.
    GENERATION = "generation"
    #: A tag for each word in `texts`: a list of strings for each sample.
    TAGS = "token_classification"
    #: The part of the second of `texts` that answers the first: a string for each sample.
    SPAN = "question_answering"
    #: The cosine between the embeddings of two `texts`: an array (samples,).
    COSINE = "sentence_similarity"
    #: The words spoken in `audio`: a string for each sample.
    TRANSCRIPT = "speech_recognition"
    #: The objects in `images`. For each sample, arrays of `boxes` (left, top, width and height in pixels), `scores`
    #: and `labels` (positions among the model's), and the image's `width` and `height`.
    BOXES = "object_detection"


_PER_SAMPLE = (
    "texts",
    "images",
    "prompts",
    "shots",
    "choices",
    "seeds",
    "contexts",
    "stops",
    "token_limits",
    "systems",
    "audio",
)


@dataclass(frozen=True, kw_only=True)
class ModelInput:
    """Everything that a model sees of some samples, and nothing else: targets and metrics can change freely.

    Each list in the first group has one entry for each sample. A repeat is a sample with a seed of its own. The
    fields' names and order are part of saved batches' keys; a new field needs a default.
    """

    #: A `Request`, and not the name of the dataset's task.
    task: str
    size: int

    #: One text or a pair; for tags, a sentence's words.
    texts: list[list[str]] | None = None
    #: An image's path, and the SHA-256 of its content.
    images: list[list[str]] | None = None
    #: Generation and continuations: the filled-in prompt.
    prompts: list[str] | None = None
    #: The few-shot examples that go before it, each as [prompt, answer].
    shots: list[list[list[str]]] | None = None
    #: The continuations, which may differ in number.
    choices: list[list[str]] | None = None
    #: Generation with a temperature: the seed.
    seeds: list[int] | None = None
    #: For a Python model: every column of the data.
    columns: dict[str, list[Any]] | None = None
    #: In place of `prompts`: a prompt for each of `choices`, as in WinoGrande.
    contexts: list[list[str]] | None = None
    #: In place of `system`, `stop` and `max_new_tokens`.
    systems: list[str] | None = None
    stops: list[list[str]] | None = None
    token_limits: list[int] | None = None
    #: A recording's path, and the SHA-256 of its content.
    audio: list[list[str]] | None = None

    #: The text before the examples; in a chat, the system message.
    system: str | None = None
    #: Outside a chat: the text between a prompt and its answer or option, and between two examples.
    answer_separator: str = " "
    shot_separator: str = "\n\n"
    #: Generation. At temperature 0 it is greedy.
    max_new_tokens: int = 256
    temperature: float = 0.0
    top_p: float = 1.0
    stop: list[str] = field(default_factory=list)
    #: A whole text: tokens in the window, and how far it moves. By default the model's limit, and half of it.
    window: int | None = None
    stride: int | None = None
    #: Continuations: also say whether greedy decoding would have written each.
    greedy: bool = False
    #: The texts are lm-eval's, already rendered: add no separator and no chat template, and follow its rules for
    #: special tokens, empty contexts and rolling windows.
    raw: bool = False
    #: A span: the tokens that neighbours share of a context's windows, and the most that an answer has.
    overlap: int | None = None
    max_answer_tokens: int = 30
    #: A transcript: the language that is spoken.
    language: str | None = None

    @property
    def request(self) -> Request:
        return Request(self.task)

    @property
    def files(self) -> list[list[str]] | None:
        return self.images if self.audio is None else self.audio

    def system_of(self, row: int) -> str | None:
        return self.system if self.systems is None else self.systems[row]

    def stop_of(self, row: int) -> list[str]:
        return [each for each in (self.stop if self.stops is None else self.stops[row]) if each]

    def token_limit_of(self, row: int) -> int:
        return self.max_new_tokens if self.token_limits is None else self.token_limits[row]

    def take(self, rows: Sequence[int]) -> Self:
        taken: dict[str, Any] = {
            name: [column[row] for row in rows]
            for name in _PER_SAMPLE
            if (column := getattr(self, name)) is not None
        }
        if self.columns is not None:
            taken["columns"] = {name: [each[row] for row in rows] for name, each in self.columns.items()}
        return replace(self, size=len(rows), **taken)

    def fields(self) -> dict[str, Any]:
        """What is hashed and sent. Defaults are left out, so a new field changes no saved batch's key.

        >>> ModelInput(task=Request.GENERATION, size=1, prompts=["2+2="], max_new_tokens=256).fields()
        {'task': 'generation', 'size': 1, 'prompts': ['2+2=']}
        """
        defaults = vars(ModelInput(task=self.task, size=0))
        changed = {name: each for name, each in vars(self).items() if each != defaults[name]}
        return {"task": str(self.task), **changed}

    def lengths(self) -> list[int] | None:
        """Each sample's text in bytes. That follows its tokens closely, and no tokenizer has to be loaded.

        >>> ModelInput(task=Request.CONTINUATION, size=1, prompts=["2+2="], choices=[["4", "22"]]).lengths()
        [6]
        """
        if self.texts is not None:
            return [sum(map(_bytes, texts)) for texts in self.texts]
        prompts = self.prompts if self.contexts is None else [max(each, key=len) for each in self.contexts]
        if prompts is None:
            return None
        return [
            _bytes(prompt)
            + (sum(_bytes(text) for shot in self.shots[row] for text in shot) if self.shots else 0)
            + (max(map(_bytes, self.choices[row])) if self.choices else 0)
            for row, prompt in enumerate(prompts)
        ]


class Details(TypedDict, total=False):
    """What a back end can tell beside the prediction, with one entry for each sample."""

    #: Where `greedy` was asked for: a flag for each continuation.
    greedy: list[list[bool]]
    #: The whole text that the model got, as `Backend.render` gives it.
    model_input: list[str]
    #: What it generated, untouched.
    output: list[str]
    reasoning: list[str | None]
    #: "stop" for an end token or a stop string, "length" for the token limit.
    finish_reason: list[str | None]
    input_tokens: list[int | None]
    output_tokens: list[int | None]


@dataclass(frozen=True)
class ModelOutput:
    #: One entry for each sample, on the host, as `Request` describes. A Python model may give other plain data.
    prediction: Any
    #: For each remark, the samples to which it applies. It continues "3 of 200 samples ...".
    remarks: Mapping[str, Sequence[bool]] = field(default_factory=dict)
    details: Details = field(default_factory=Details)

    def __post_init__(self) -> None:
        applying = {remark: list(flags) for remark, flags in self.remarks.items() if any(flags)}
        object.__setattr__(self, "remarks", applying)

    def fields(self) -> dict[str, Any]:
        """What is saved. Batches of the first release have no `details`."""
        remarks = {remark: np.array(flags, np.bool_) for remark, flags in self.remarks.items()}
        return {"prediction": self.prediction, "remarks": remarks, "details": dict(self.details)}


class Model(Protocol):
    """A loaded model. Its output depends on the batch alone, never on earlier calls."""

    #: Where it computes, such as "cpu", "cuda:0", "cuda:0,cuda:1" or "endpoint".
    device: str

    def __call__(self, model_input: ModelInput) -> ModelOutput: ...


def _bytes(text: str) -> int:
    return len(text.encode(errors="surrogatepass"))

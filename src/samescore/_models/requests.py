"""What a model is asked, and what it answers. Both are plain data, so they can be hashed, stored and sent."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self

Task = Literal["classification", "regression", "generation", "multiple_choice", "perplexity"]


@dataclass(frozen=True, kw_only=True)
class ModelInput:
    """Everything that a model sees of some samples, and nothing else: targets and metrics can change freely.

    Each list that is given has one entry for each sample.
    """

    task: Task
    size: int

    #: Classification and regression: one text or a pair. Perplexity: one text.
    texts: list[list[str]] | None = None
    #: Classification and regression: an image's path, and the SHA-256 of its content.
    images: list[list[str]] | None = None
    #: Generation and multiple choice: the filled-in prompt.
    prompts: list[str] | None = None
    #: The few-shot examples that go before it, each as [prompt, answer].
    shots: list[list[list[str]]] | None = None
    #: Multiple choice: the options, which may differ in number.
    choices: list[list[str]] | None = None
    #: Generation with a temperature: each sample's own seed.
    seeds: list[int] | None = None
    #: For a user's own model: every column of the data.
    columns: dict[str, list[Any]] | None = None

    #: Generation and multiple choice: what stands before the examples; in a chat, the system message.
    system: str | None = None
    #: Outside a chat: what stands between a prompt and its answer or option, and between two examples.
    answer_separator: str = " "
    shot_separator: str = "\n\n"
    #: Generation. At temperature 0 it is greedy.
    max_new_tokens: int = 256
    temperature: float = 0.0
    top_p: float = 1.0
    stop: list[str] = field(default_factory=list)
    #: Perplexity: tokens in the window, and how far it moves. By default the model's limit, and half of it.
    window: int | None = None
    stride: int | None = None

    def take(self, rows: Sequence[int]) -> Self:
        taken: dict[str, Any] = {
            name: [column[row] for row in rows]
            for name in ("texts", "images", "prompts", "shots", "choices", "seeds")
            if (column := getattr(self, name)) is not None
        }
        if self.columns is not None:
            taken["columns"] = {name: [each[row] for row in rows] for name, each in self.columns.items()}
        return replace(self, size=len(rows), **taken)

    def lengths(self) -> list[int] | None:
        """Each sample's text in bytes. That follows its tokens closely, and no tokenizer has to be loaded.

        >>> ModelInput(task="multiple_choice", size=1, prompts=["2+2="], choices=[["4", "22"]]).lengths()
        [6]
        """
        if self.texts is not None:
            return [sum(map(_bytes, texts)) for texts in self.texts]
        if self.prompts is None:
            return None
        return [
            _bytes(prompt)
            + (sum(_bytes(text) for shot in self.shots[row] for text in shot) if self.shots else 0)
            + (max(map(_bytes, self.choices[row])) if self.choices else 0)
            for row, prompt in enumerate(self.prompts)
        ]


@dataclass(frozen=True)
class ModelOutput:
    #: One entry for each sample, on the host. Classification and regression: an array of logits or values.
    #: Generation: strings. Multiple choice: a list of each option's log-likelihood. Perplexity: a float32 array
    #: of each token's loss. A user's own model gives what it likes.
    prediction: Any
    #: For each remark, the samples to which it applies. It continues "3 of 200 samples ...".
    #: One that applies to none of these samples is left out.
    remarks: dict[str, list[bool]] = field(default_factory=dict)


class Model(Protocol):
    """A loaded model. Its answers depend on the questions alone, never on earlier calls."""

    #: Where it computes, such as "cpu", "cuda:0", "cuda:0,cuda:1" or "endpoint".
    device: str

    def __call__(self, model_input: ModelInput) -> ModelOutput: ...


def _bytes(text: str) -> int:
    return len(text.encode(errors="surrogatepass"))

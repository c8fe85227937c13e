"""Which model, and how to load or reach it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """Plain data, as it travels to workers. It never holds an endpoint's key."""

    #: A Hugging Face name or folder, `file.py:name`, `package.module:name`, or an endpoint's name for a model.
    path: str
    #: How many GPUs each worker gets. Over several, the model's layers are spread.
    gpus: int = 1
    dtype: Literal["float32", "bfloat16", "float16", "auto"] = "float32"
    #: A branch, tag or commit on the hub. Elsewhere, any word: a new one says that the model has changed.
    revision: str | None = None
    trust_remote_code: bool = False
    #: Whether prompts go through the chat template. By default they do for generation, if there is one.
    chat: bool | None = None
    #: The most tokens that the model sees at once. By default, its own limit.
    max_length: int | None = None

    #: An OpenAI-compatible endpoint, such as http://localhost:8000/v1.
    url: str | None = None
    #: The environment variable that holds its key.
    key_variable: str = "OPENAI_API_KEY"
    #: Requests in flight.
    concurrency: int = 8
    #: Seconds for one request.
    timeout: float = 120.0
    retries: int = 5

    #: Set by `Backend.find`, never by users: a worker refuses files that have changed since they were fingerprinted.
    pinned: str | None = None

    @property
    def kind(self) -> Literal["endpoint", "own", "hub"]:
        from samescore._models.python.source import REFERENCE

        return "endpoint" if self.url else "own" if REFERENCE.fullmatch(self.path) else "hub"

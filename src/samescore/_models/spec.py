"""Which model, and how to load or reach it."""

from dataclasses import dataclass
from typing import Any, Literal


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
    #: Variables for the chat template, such as `enable_thinking`.
    chat_template_kwargs: dict[str, Any] | None = None
    #: A peft adapter for the model: a folder or a name on the hub.
    adapter: str | None = None
    #: Another folder or name on the hub, whose tokenizer replaces the model's.
    tokenizer: str | None = None
    #: Passed to `from_pretrained`, as for quantisation or attention.
    model_kwargs: dict[str, Any] | None = None
    #: Files and folders that a Python model reads without Python seeing it. Their content is in its fingerprint.
    files: list[str] | None = None

    #: A server that each worker starts for the model: a known engine with any further arguments, or a command.
    engine: str | None = None
    #: An OpenAI-compatible endpoint, such as http://localhost:8000/v1.
    url: str | None = None
    #: The environment variable that holds its key.
    key_variable: str = "OPENAI_API_KEY"
    #: Requests in flight.
    concurrency: int = 8
    #: Seconds for one request.
    timeout: float = 120.0
    retries: int = 5
    #: Fields that are added to each request for generation, or replace ours. None removes a field.
    extra_body: dict[str, Any] | None = None

    #: Set by `Backend.find`, never by users: a worker refuses files that have changed since they were fingerprinted.
    pinned: str | None = None

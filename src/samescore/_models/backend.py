"""The contract of a back end. A new one subclasses `Backend`, and is listed in `backends.py`."""

import hashlib
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from samescore._models.prompts import plain_inputs
from samescore._models.requests import Model, ModelInput, Request
from samescore._models.spec import ModelSpec


@dataclass(frozen=True)
class Backend(ABC):
    """The class declares what its models can do. An instance is one model, found but not loaded.

    Only `open` and `render` may import a heavy library.
    """

    #: For messages, as in "`dtype` is only for a Hugging Face model".
    description: ClassVar[str]
    #: The fields of `ModelSpec` that it takes, beside those that every model has.
    keys: ClassVar[tuple[str, ...]] = ()
    #: The requests that some model of this kind answers. `check` knows which this one does.
    requests: ClassVar[frozenset[Request]] = frozenset(Request)
    #: Whether it runs the user's Python. Such a model gets every column, and may read files of its own.
    runs_user_code: ClassVar[bool] = False
    #: Whether a second worker would only exceed the limits of a server.
    has_one_worker: ClassVar[bool] = False
    #: Where it computes, if not on its worker's device.
    fixed_device: ClassVar[str | None] = None

    #: Pinned, so that any worker loads the files that were fingerprinted.
    spec: ModelSpec
    #: A hash of everything in the model that determines its outputs. None if its files are yet to be downloaded.
    fingerprint: str | None
    #: The names of a classification or regression head's outputs.
    labels: list[str] | None = None
    #: A folder in which a served model saves each answer as it arrives, so that an unfinished batch loses none.
    answers: Path | None = field(default=None, kw_only=True)

    @classmethod
    @abstractmethod
    def recognises(cls, spec: ModelSpec) -> bool:
        """Whether the spec names a model of this kind."""

    @classmethod
    @abstractmethod
    def find(cls, spec: ModelSpec, *, download: bool) -> Self:
        """Check that the model exists, and fingerprint it."""

    @abstractmethod
    def open(self, device: str) -> Model:
        """Load the model. `device` is "cpu", "mps" or "cuda:N"; with several `gpus`, it is the first of them."""

    def open_on(self, base: Model) -> Model:
        """Load the model, given its loaded `base_model`, which is left as it is."""
        raise NotImplementedError

    def check(self, request: Request, *, images: bool = False, task: str | None = None) -> None:  # noqa: B027
        """Raise an `InputError` if this model cannot answer such requests. `task` only names them in the message."""

    def render(self, model_input: ModelInput) -> list[str]:
        """The exact text that the model would get for each sample, without loading any weights."""
        return plain_inputs(model_input)

    def settings(self, model_input: ModelInput) -> dict[str, Any]:
        """What a result records of the model. Only the batch's settings count, so it may have no samples."""
        return {"path": self.spec.path, "revision": self.spec.revision}

    @property
    def batches_at_once(self) -> int:
        """If more than 1, the loaded model may be called from so many threads, and needs that to stay busy."""
        return 1

    @property
    def gives_likelihoods(self) -> bool:
        """If not sure to, a benchmark of multiple choice asks for the answer's letter instead."""
        return True

    @property
    def memory(self) -> int | None:
        """The bytes that its weights take once loaded, if that is known."""
        return None

    @property
    def base_model(self) -> ModelSpec | None:
        """The model without its adapter, if one copy of that can serve several adapters through `open_on`."""
        return None

    @property
    def source_file(self) -> Path | None:
        """With `runs_user_code`, the file that defines the model."""
        return None


def hashed(*parts: Any) -> str:
    """The hash of which fingerprints are made. Saved batches are found by it, so it never changes."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

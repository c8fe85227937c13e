"""The back end for a Hugging Face model and tokenizer that the caller has loaded, as in a training loop."""

import contextlib
import copy
import functools
import hashlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from samescore._errors import InputError
from samescore._models.backend import hashed
from samescore._models.hf.chat import Chat, ChatBackend
from samescore._models.hf.heads import Head, head_of, labels_of
from samescore._models.requests import Model, ModelInput, Request
from samescore._models.spec import ModelSpec

_PREFIX = "in memory: "


@dataclass(frozen=True)
class _Loaded:
    module: Any
    tokenizer: Any
    head: Head
    labels: list[str] | None
    fingerprint: str


_registered: dict[str, _Loaded] = {}


@contextlib.contextmanager
def in_memory(name: str, model: Any, tokenizer: Any, *, weights_hash: str) -> Iterator[str]:
    """Yields a `path` by which specs name this model, in this process and within this block."""
    module = _unwrapped(name, model)
    # A config's own `architectures` is that of the checkpoint from which training began.
    configs = (
        module.config.to_dict() | {"architectures": [each.__name__], "auto_map": {}}
        for each in type(module).__mro__
    )
    config = next(filter(head_of, configs), None)
    if config is None or (head := head_of(config)) is None:
        raise InputError(
            f"The model {name} is a {type(module).__name__}, which has no head that generates, classifies or regresses."
        )
    if not hasattr(tokenizer, "save_pretrained"):
        raise InputError(
            f"The model {name} comes with a {type(tokenizer).__name__}. Give (model, tokenizer)."
        )
    # Tokenizers keep settings such as truncation between calls.
    tokenizer = copy.deepcopy(tokenizer)
    fingerprint = hashed(
        "memory", weights_hash, module.config.to_json_string(), _generation_config(module), _saved(tokenizer)
    )
    _registered[path := _PREFIX + name] = _Loaded(module, tokenizer, head, labels_of(config), fingerprint)
    try:
        yield path
    finally:
        del _registered[path]


@dataclass(frozen=True)
class InMemoryBackend(ChatBackend):
    description = "a model in memory"
    keys = ("max_length", "chat", "chat_template_kwargs")

    loaded: _Loaded = field(kw_only=True, repr=False)

    @classmethod
    def recognises(cls, spec: ModelSpec) -> bool:
        return spec.path in _registered

    @classmethod
    def find(cls, spec: ModelSpec, *, download: bool) -> Self:
        loaded = _registered[spec.path]
        fingerprint = hashed(loaded.fingerprint, [getattr(spec, key) for key in cls.keys])
        return cls(replace(spec, pinned=fingerprint), fingerprint, loaded.labels, loaded=loaded)

    def open(self, device: str) -> Model:
        """The model stays on its own devices, whichever is asked for."""
        from samescore._models.hf.loading import assemble
        from samescore._models.hf.pretrained import Pretrained

        module = self.loaded.module
        hf_model = assemble(self.spec, self.loaded.head, module, self.loaded.tokenizer)
        return Pretrained(hf_model, functools.partial(_evaluating, module))

    def check(self, request: Request, *, images: bool = False, task: str | None = None) -> None:
        self.loaded.head.check(self.spec.path, request, images=images, task=task)

    def settings(self, model_input: ModelInput) -> dict[str, Any]:
        return super().settings(model_input) | {"dtype": str(self.loaded.module.dtype).removeprefix("torch.")}

    @property
    def chat_template(self) -> str | None:
        template = getattr(self.loaded.tokenizer, "chat_template", None)
        return str(template) if template else None

    @property
    def chat(self) -> Chat:
        return Chat(self.spec, self.loaded.tokenizer)


def _unwrapped(name: str, model: Any) -> Any:
    """The transformers model inside DDP, `torch.compile` or peft. LoRA's layers are within it."""
    import torch
    import transformers
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.tensor import DTensor

    from samescore._models.hf.loading import check_adapter

    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    inner = next((each for each in modules if isinstance(each, transformers.PreTrainedModel)), None)
    if inner is None:
        raise InputError(f"The model {name} is a {type(model).__name__}, and holds no transformers model.")
    # ZeRO 3 marks each parameter that it has sharded with a `ds_id`.
    if any(isinstance(each, FullyShardedDataParallel) for each in modules) or any(
        isinstance(each, DTensor) or hasattr(each, "ds_id") for each in model.parameters()
    ):
        raise InputError(
            f"The weights of {name} are sharded over ranks, so no rank can run a batch alone. Save a checkpoint and "
            "give its folder, or use ss.evaluate."
        )
    for each in modules:
        for config in getattr(each, "peft_config", {}).values():
            check_adapter(f"The model {name}", config)
    return inner


def _generation_config(module: Any) -> str | None:
    return module.generation_config.to_json_string() if module.can_generate() else None


def _saved(tokenizer: Any) -> dict[str, str]:
    """A hash of each file that the tokenizer saves."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Restores each layer's mode and the random generators. Not inference mode, since training could not use a buffer
    that was made in it."""
    import torch

    modes = {each: each.training for each in module.modules()}
    gpus = {each.device for each in module.parameters() if each.is_cuda}
    module.eval()
    try:
        with (
            torch.no_grad(),
            torch.autocast(module.device.type, enabled=False),
            torch.random.fork_rng(list(gpus)),
        ):
            yield
    finally:
        for each, mode in modes.items():
            each.training = mode

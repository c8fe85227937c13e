"""Sentence embeddings, from the files that sentence-transformers saves."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from samescore._errors import InputError
from samescore._models.hf.encoders.encoder import Encoded, Encoder, Memory, Padded, open_encoder
from samescore._models.hf.hub import find, located, opening, read_json, require

Step = Callable[[Tensor], Tensor]

#: Each takes the states (B, T, D) and a mask (B, T, 1). Older files name one by a flag, as in `_FLAGS`.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": lambda states, mask: (states * mask).sum(1) / mask.sum(1),
    "mean_sqrt_len_tokens": lambda states, mask: (states * mask).sum(1) / mask.sum(1).sqrt(),
    "weightedmean": lambda states, mask: _POOLINGS["mean"](states, mask.cumsum(1) * mask),
    "lasttoken": lambda states, mask: states.take_along_dim(mask.sum(1, keepdim=True) - 1, 1)[:, 0],
}
_FLAGS = (
    "cls_token",
    "max_tokens",
    "mean_tokens",
    "mean_sqrt_len_tokens",
    "weightedmean_tokens",
    "lasttoken",
)

_unit: Step = functools.partial(nn.functional.normalize, dim=1)


@dataclass(frozen=True, eq=False)
class Embedder:
    encoder: Encoder
    prompt: str = ""
    lower: bool = False
    poolings: Sequence[str] = ("mean",)
    #: What follows the pooling.
    steps: Sequence[Step] = ()
    memory: Memory = field(default_factory=Memory)

    def encode(self, texts: Sequence[str], size: int) -> Encoded:
        """A unit vector for each text."""
        prompted = (self.prompt + text for text in texts)
        tokens, cut = self.encoder.tokenize([text.lower() if self.lower else text for text in prompted])
        return Encoded(self.encoder.vectors(tokens, size, self._embed), [], cut)

    def _embed(self, batch: Padded) -> Tensor:
        states = self.encoder.last_layer(batch)
        vectors = torch.cat([_POOLINGS[name](states, batch.mask[..., None]) for name in self.poolings], 1)
        for step in self.steps:
            vectors = step(vectors)
        return _unit(vectors)


def open_embedder(model: str, dtype: str, device: str) -> Embedder:
    with opening(model := located(model), device):
        modules = read_json(find(model, "modules.json"))
        if not modules:
            return Embedder(open_encoder(model, dtype, device))
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        known = all(module["type"].startswith("sentence_transformers.") for module in modules)
        if (
            not known
            or kinds[:2] != ["Transformer", "Pooling"]
            or not set(kinds[2:]) <= {"Dense", "Normalize"}
        ):
            raise _beyond(model, f"the modules {', '.join(module['type'] for module in modules)}")
        folders = [PurePosixPath(module["path"]) for module in modules]
        options = read_json(find(model, str(folders[0] / "sentence_bert_config.json")))
        pooling = read_json(require(model, str(folders[1] / "config.json")))
        prompts = read_json(find(model, "config_sentence_transformers.json"))
        prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
        if prompt and not pooling.get("include_prompt", True):
            raise _beyond(model, "a prompt that its pooling leaves out")
        return Embedder(
            open_encoder(
                model, dtype, device, limit=options.get("max_seq_length"), subfolder=modules[0]["path"]
            ),
            prompt,
            options.get("do_lower_case", False),
            _poolings(model, pooling),
            [
                _dense(model, folder, device) if kind == "Dense" else _unit
                for kind, folder in zip(kinds[2:], folders[2:], strict=True)
            ],
        )


def _poolings(model: str, config: Mapping[str, Any]) -> list[str]:
    flagged = [
        name for name, flag in zip(_POOLINGS, _FLAGS, strict=True) if config.get(f"pooling_mode_{flag}")
    ]
    named = config.get("pooling_mode") or flagged or "mean"
    names = [named] if isinstance(named, str) else list(named)
    if not set(names) <= _POOLINGS.keys():
        raise _beyond(model, f"the pooling {named!r}")
    return names


def _dense(model: str, folder: PurePosixPath, device: str) -> Step:
    config = read_json(require(model, str(folder / "config.json")))
    activation = config.get("activation_function", "torch.nn.Tanh")
    on_tokens = config.get("module_input_name", "sentence_embedding") != "sentence_embedding"
    if config.get("use_residual") or on_tokens or not activation.startswith("torch.nn."):
        raise _beyond(model, f"a dense layer with the settings {config}")
    if file := find(model, str(folder / "model.safetensors")):
        weights = safetensors.torch.load_file(file)
    else:
        weights = torch.load(require(model, str(folder / "pytorch_model.bin")), "cpu", weights_only=True)
    linear = nn.Linear(
        config["in_features"], config["out_features"], config.get("bias", True), dtype=torch.float32
    )
    linear.load_state_dict({name.removeprefix("linear."): weight for name, weight in weights.items()})
    return nn.Sequential(linear, getattr(nn, activation.rpartition(".")[2])()).to(device).eval()


def _beyond(model: str, what: str) -> InputError:
    return InputError(
        f"The model {model} has {what}, which similarity cannot run. "
        "Wrap it in a samescore.Scorer or a Python model of your own."
    )

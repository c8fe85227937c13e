"""Loading a Hugging Face model onto its devices, with its tokenizer and adapter."""

import copy
import gc
from pathlib import Path
from typing import Any

import torch
import transformers

from samescore._errors import DeviceError, InputError, install
from samescore._models.hf.heads import CAUSAL, Head
from samescore._models.hf.hf_model import HFModel, positions
from samescore._models.hf.hub import opening
from samescore._models.spec import ModelSpec

_NO_LIMIT = 10**9  # A tokenizer that knows no limit gives a huge one.
_SHARE_FOR_WEIGHTS = 0.9  # Of each GPU's free memory.


def load(
    spec: ModelSpec, head: Head, device: str, *, weights: Path, tokenizer: Path, adapter: Path | None
) -> HFModel:
    """`weights`, `tokenizer` and `adapter` are folders."""
    loaded = load_tokenizer(spec, tokenizer, head.reads)
    with opening(spec.path, device):
        module = _load_weights(spec, head, weights, device)
    if adapter:
        with opening(str(spec.adapter), device):
            _add_adapter(spec, module, adapter)
    return assemble(spec, head, module.eval(), loaded)


def with_adapter(spec: ModelSpec, base: HFModel, adapter: Path) -> HFModel:
    """The adapter goes into a copy of the base's layers, which shares the memory of their weights."""
    gc.collect()  # The adapter before this one may still take memory on the device.
    with opening(str(spec.adapter), base.device):
        # They are new parameters, since peft freezes those that it finds.
        weights = {
            id(each): torch.nn.Parameter(each, each.requires_grad) for each in base.module.parameters()
        }
        module = copy.deepcopy(base.module, weights)
        _add_adapter(spec, module, adapter)
    return assemble(spec, base.head, module.eval(), base.tokenizer)


def assemble(spec: ModelSpec, head: Head, module: Any, tokenizer: Any) -> HFModel:
    if head is CAUSAL and _reads_ahead(module.config):
        raise InputError(f"{spec.path} is not a causal model: it sees the tokens that it should predict.")
    if (
        spec.tokenizer
        and head.reads == "text"
        and len(tokenizer) > (rows := module.get_input_embeddings().weight.shape[0])
    ):
        raise InputError(
            f"The tokenizer {spec.tokenizer} has {len(tokenizer):,} tokens, but {spec.path} has embeddings for only "
            f"{rows:,}. Give the tokenizer with which the model was trained."
        )
    limit = _token_limit(spec, head, tokenizer, module) if head.reads == "text" else None
    return HFModel(spec, head, module, tokenizer, limit, _devices_of(module))


def load_tokenizer(spec: ModelSpec, folder: Path, reads: str = "text") -> Any:
    """For images and audio, the processor."""
    name = spec.tokenizer or spec.path
    with opening(name, "cpu"):
        if reads == "audio":
            return transformers.AutoProcessor.from_pretrained(folder, **_sources(spec))
        if reads == "images":
            # Always Pillow: torchvision resizes a little differently, and is the default wherever it is installed.
            return transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **_sources(spec))
        # Not Mistral's own class, which has no chat template and is the default wherever it is installed.
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, mistral_format=False, **_sources(spec))
    # Where the files are missing, transformers makes up a tokenizer to which every word is unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 2:
        raise InputError(
            f"{name} has no tokenizer files. Save the tokenizer beside the model, or set tokenizer."
        )
    return tokenizer


def _sources(spec: ModelSpec) -> dict[str, Any]:
    return {"trust_remote_code": spec.trust_remote_code, "local_files_only": True}


def _load_weights(spec: ModelSpec, head: Head, folder: Path, device: str) -> Any:
    auto = getattr(transformers, head.auto_class)
    if head is CAUSAL and not spec.trust_remote_code:
        kind = type(transformers.AutoConfig.from_pretrained(folder, **_sources(spec)))
        if (
            kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
            and kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        ):
            auto = transformers.AutoModelForImageTextToText
    placement = _placement(spec, device)
    module, report = auto.from_pretrained(
        str(folder),
        dtype=spec.dtype,
        output_loading_info=True,
        **_sources(spec),
        **placement,
        **spec.model_kwargs or {},
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{spec.path} has no weights for {', '.join(missing[:4])}, so its scores would be random. "
            "Give a model that was trained with its head."
        )
    if "max_memory" in placement and not all(each.startswith("cuda") for each in _devices_of(module)):
        raise DeviceError(
            f"{spec.path} does not fit on {spec.gpus} GPUs in {spec.dtype}. Give it more gpus, or dtype: bfloat16."
        )
    return module


def _placement(spec: ModelSpec, device: str) -> dict[str, Any]:
    """With a device map, each weight goes straight to its device, and the model is never whole in host memory."""
    if device == "cpu":
        return {}
    if not transformers.utils.is_accelerate_available():
        raise InputError(f"Loading {spec.path} onto {device} needs accelerate. {install('models')}")
    if spec.gpus < 2 or not device.startswith("cuda"):
        return {"device_map": {"": device}}
    first, count = torch.device(device).index or 0, torch.cuda.device_count()
    if count < spec.gpus:
        raise DeviceError(f"{spec.path} asks for {spec.gpus} GPUs, but this process sees {count}.")
    chosen = [(first + step) % count for step in range(spec.gpus)]
    room = {index: int(torch.cuda.mem_get_info(index)[0] * _SHARE_FOR_WEIGHTS) for index in chosen}
    return {"device_map": "balanced", "max_memory": room}


def _add_adapter(spec: ModelSpec, module: Any, folder: Path) -> None:
    """peft puts the adapter's layers into the module. They are not merged, which would round in half precision."""
    import peft

    config = peft.PeftConfig.from_pretrained(str(folder))
    check_adapter(str(spec.adapter), config)
    report = peft.get_peft_model(module, config).load_adapter(str(folder), "default", torch_device="cpu")
    if unmatched := sorted([*report.missing_keys, *report.unexpected_keys]):
        raise InputError(
            f"The adapter {spec.adapter} does not fit {spec.path}: only one of them has {unmatched[0]}. "
            f"It was trained on {config.base_model_name_or_path or 'another model'}."
        )


def check_adapter(name: str, config: Any) -> None:
    """The module is called without peft's wrapper, which these two kinds need."""
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise InputError(
            f"{name} uses prompt learning or activated LoRA, which is not supported. Plain LoRA is."
        )


def _devices_of(module: Any) -> list[str]:
    return list(dict.fromkeys(str(parameter.device) for parameter in module.parameters()))


def _reads_ahead(config: Any) -> bool:
    """transformers gives BERT and its kin a causal head, but masks their attention only if the config says so."""
    has_two_ways = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.model_type == "xlnet"
    return has_two_ways and not (getattr(config, "is_decoder", False) or getattr(config, "causal", False))


def _token_limit(spec: ModelSpec, head: Head, tokenizer: Any, module: Any) -> int | None:
    most = positions(module)
    if spec.max_length:
        if 0 < most < spec.max_length:
            raise InputError(
                f"max_length is {spec.max_length:,}, but {spec.path} has only {most:,} positions."
            )
        return spec.max_length
    if head is CAUSAL and most:
        return most  # Such models' tokenizers often state a length from an earlier stage of training.
    return min((each for each in (tokenizer.model_max_length, most) if 0 < each < _NO_LIMIT), default=None)

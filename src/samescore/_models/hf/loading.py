"""Loading a Hugging Face model onto its devices, and its tokenizer."""

from typing import Any

import torch
import transformers

from samescore._errors import DeviceError, InputError, install
from samescore._models.hf.heads import CAUSAL, IMAGE, Head
from samescore._models.hf.hf_model import HFModel, positions
from samescore._models.hf.hub import opening
from samescore._models.spec import ModelSpec

_NO_LIMIT = 10**9  # A tokenizer that knows no limit gives a huge one.
_SHARE_FOR_WEIGHTS = 0.9  # Of each GPU's free memory.


def load(spec: ModelSpec, folder: str, head: Head, device: str) -> HFModel:
    with opening(spec.path, device):
        return _load(spec, folder, head, device)


def _load(spec: ModelSpec, folder: str, head: Head, device: str) -> HFModel:
    sources = {"trust_remote_code": spec.trust_remote_code, "local_files_only": True}
    spread = _spread(spec, device) if spec.gpus > 1 and device.startswith("cuda") else {}
    module, report = getattr(transformers, head.auto_class).from_pretrained(
        folder, dtype=spec.dtype, output_loading_info=True, **sources, **spread
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{spec.path} has no weights for {', '.join(missing[:4])}, so its scores would be random. "
            "Give a model that was trained with its head."
        )
    check_causal(spec, head, module)
    devices = devices_of(module) if spread else [device]
    if spread and not all(each.startswith("cuda") for each in devices):
        raise DeviceError(
            f"{spec.path} does not fit on {spec.gpus} GPUs in {spec.dtype}. Give it more gpus, or dtype: bfloat16."
        )
    module = (module if spread else module.to(device)).eval()
    if head is IMAGE:
        # Always Pillow: torchvision resizes a little differently, and is the default wherever it is installed.
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **sources)
        return HFModel(spec, head, module, processor, None, devices)
    tokenizer = load_tokenizer(spec, folder)
    return HFModel(spec, head, module, tokenizer, token_limit(spec, head, tokenizer, module), devices)


def load_tokenizer(spec: ModelSpec, folder: str) -> Any:
    with opening(spec.path, "cpu"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=spec.trust_remote_code, local_files_only=True
        )
    # Where the files are missing, transformers makes up a tokenizer to which every word is unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 2:
        raise InputError(f"{spec.path} has no tokenizer files. Save the tokenizer beside the model.")
    return tokenizer


def devices_of(module: Any) -> list[str]:
    """The devices of its layers, in their order."""
    return list(dict.fromkeys(str(parameter.device) for parameter in module.parameters()))


def check_causal(spec: ModelSpec, head: Head, module: Any) -> None:
    """transformers gives BERT and its kin a causal head, but masks their attention only if the config says so."""
    config = module.config
    has_two_ways = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.model_type == "xlnet"
    is_masked = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    if head is CAUSAL and has_two_ways and not is_masked:
        raise InputError(f"{spec.path} is not a causal model: it sees the tokens that it should predict.")


def _spread(spec: ModelSpec, device: str) -> dict[str, Any]:
    if not transformers.utils.is_accelerate_available():
        raise InputError(f"Spreading {spec.path} over several GPUs needs accelerate. {install('accelerate')}")
    first, count = torch.device(device).index or 0, torch.cuda.device_count()
    if count < spec.gpus:
        raise DeviceError(f"{spec.path} asks for {spec.gpus} GPUs, but this process sees {count}.")
    chosen = [(first + step) % count for step in range(spec.gpus)]
    room = {index: int(torch.cuda.mem_get_info(index)[0] * _SHARE_FOR_WEIGHTS) for index in chosen}
    return {"device_map": "balanced", "max_memory": room}


def token_limit(spec: ModelSpec, head: Head, tokenizer: Any, module: Any) -> int | None:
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

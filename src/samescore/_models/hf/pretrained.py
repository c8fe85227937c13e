"""A loaded Hugging Face model answers a batch of requests."""

from collections.abc import Callable

import numpy as np
import torch

from samescore._errors import DeviceError, RowError
from samescore._models.hf.classifier import classifier_logits
from samescore._models.hf.generation import generate
from samescore._models.hf.hf_model import HFModel
from samescore._models.hf.likelihood import continuation_likelihoods, token_losses
from samescore._models.prompts import refuse_surrogates
from samescore._models.requests import ModelInput, ModelOutput, Request

_HANDLERS: dict[Request, Callable[[HFModel, ModelInput], ModelOutput]] = {
    Request.LOGITS: classifier_logits,
    Request.VALUES: classifier_logits,
    Request.CONTINUATION: continuation_likelihoods,
    Request.WHOLE_TEXT: token_losses,
    Request.GENERATION: generate,
}


class Pretrained:
    def __init__(self, hf_model: HFModel) -> None:
        self._hf_model = hf_model
        self.device = ",".join(hf_model.devices)

    def __call__(self, model_input: ModelInput) -> ModelOutput:
        spec, request = self._hf_model.spec, model_input.request
        self._hf_model.head.check(spec.path, request, images=model_input.images is not None)
        refuse_surrogates(model_input)
        try:
            with torch.inference_mode():
                output = _HANDLERS[request](self._hf_model, model_input)
        except torch.cuda.OutOfMemoryError as error:
            raise DeviceError(
                f"{spec.path} ran out of memory on {self.device}, with {model_input.size:,} samples in {spec.dtype}. "
                "Lower the batch size or max_length, or use dtype: bfloat16."
            ) from error
        for row, numbers in enumerate(output.prediction if request != Request.GENERATION else ()):
            if np.isnan(numbers).any():
                raise RowError(
                    "input", row, f"gives NaN: {spec.path} overflows in {spec.dtype}, or is damaged."
                )
        return output

"""A loaded Hugging Face model answers a batch of requests."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from samescore._errors import DeviceError, RowError
from samescore._models.hf.classifier import classifier_logits
from samescore._models.hf.encoders.detection import detections
from samescore._models.hf.encoders.similarity import cosines
from samescore._models.hf.encoders.spans import answer_spans
from samescore._models.hf.encoders.speech import transcripts
from samescore._models.hf.encoders.tagging import word_tags
from samescore._models.hf.generation import generate
from samescore._models.hf.hf_model import HFModel
from samescore._models.hf.likelihood import continuation_likelihoods, token_losses
from samescore._models.hf.precision import full_float32
from samescore._models.prompts import refuse_surrogates
from samescore._models.requests import ModelInput, ModelOutput, Request

_HANDLERS: dict[Request, Callable[[HFModel, ModelInput], ModelOutput]] = {
    Request.LOGITS: classifier_logits,
    Request.VALUES: classifier_logits,
    Request.CONTINUATION: continuation_likelihoods,
    Request.WHOLE_TEXT: token_losses,
    Request.GENERATION: generate,
    Request.TAGS: word_tags,
    Request.SPAN: answer_spans,
    Request.COSINE: cosines,
    Request.TRANSCRIPT: transcripts,
    Request.BOXES: detections,
}
#: Their predictions are checked for NaN here. The other handlers raise a `FloatingPointError`.
_NUMERIC = (Request.LOGITS, Request.VALUES, Request.CONTINUATION, Request.WHOLE_TEXT, Request.COSINE)


class Pretrained:
    def __init__(
        self, hf_model: HFModel, mode: Callable[[], AbstractContextManager[Any]] = torch.inference_mode
    ) -> None:
        """Each batch runs within `mode`."""
        self.hf_model, self._mode = hf_model, mode
        self.device = ",".join(hf_model.devices)

    def __call__(self, model_input: ModelInput) -> ModelOutput:
        spec, request = self.hf_model.spec, model_input.request
        self.hf_model.head.check(spec.path, request, images=model_input.images is not None)
        refuse_surrogates(model_input)
        dtype = str(self.hf_model.module.dtype).removeprefix("torch.")
        try:
            output = self._answer(model_input)
            if output is not None:
                return output
            # A NaN spreads to the samples that share a pass, so each is tried alone.
            rows = (row for row in range(model_input.size) if self._answer(model_input.take([row])) is None)
            raise RowError(
                "input", next(rows, 0), f"gives NaN: {spec.path} overflows in {dtype}, or is damaged."
            )
        except torch.cuda.OutOfMemoryError as error:
            half = ", or use dtype: bfloat16" if dtype == "float32" else ""
            raise DeviceError(
                f"{spec.path} ran out of memory on {self.device}, with {model_input.size:,} samples in {dtype}. "
                f"Lower batch_size (--batch-size) or max_length{half}."
            ) from error

    def _answer(self, model_input: ModelInput) -> ModelOutput | None:
        """None if the model gave a NaN."""
        try:
            with self._mode(), full_float32():
                output = _HANDLERS[model_input.request](self.hf_model, model_input)
        except FloatingPointError:
            return None
        numbers = output.prediction if model_input.request in _NUMERIC else ()
        return None if any(np.isnan(each).any() for each in numbers) else output

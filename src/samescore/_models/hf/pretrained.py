"""A Hugging Face model: one set of weights, for every task that its head allows."""

import numpy as np
import torch

from samescore._errors import DeviceError, InputError, RowError
from samescore._models.hf.generation import generate
from samescore._models.hf.heads import head_of
from samescore._models.hf.hf_model import open_hf_model
from samescore._models.hf.hub import opening
from samescore._models.hf.likelihood import option_likelihoods, token_losses
from samescore._models.hf.logits import image_logits, text_logits
from samescore._models.hf.snapshots import cached_folder
from samescore._models.model_info import check_config, check_head, read_model_info
from samescore._models.prompts import refuse_surrogates
from samescore._models.requests import ModelInput, ModelOutput
from samescore._models.spec import ModelSpec


class Pretrained:
    def __init__(self, spec: ModelSpec, device: str) -> None:
        model_info = read_model_info(spec, download=True)
        assert model_info.config is not None
        check_config(spec, model_info.config)
        head = head_of(model_info.config)
        assert head is not None
        commit = model_info.spec.revision
        folder = str(cached_folder(spec.path, commit)) if commit else model_info.spec.path
        with opening(spec.path, device):
            self._hf_model = open_hf_model(spec, folder, head, device)
        self._spec, self._head = spec, head
        self.device = ",".join(self._hf_model.devices)

    def __call__(self, model_input: ModelInput) -> ModelOutput:
        spec = self._spec
        check_head(spec.path, self._head, model_input.task, images=model_input.images is not None)
        refuse_surrogates(model_input)
        try:
            with torch.inference_mode():
                answers = self._answer(model_input)
        except torch.cuda.OutOfMemoryError as error:
            raise DeviceError(
                f"{spec.path} ran out of memory on {self.device}, with {model_input.size:,} samples in {spec.dtype}. "
                "Lower the batch size or max_length, or use dtype: bfloat16."
            ) from error
        for row, numbers in enumerate(answers.prediction if model_input.task != "generation" else ()):
            if np.isnan(numbers).any():
                raise RowError(
                    "input", row, f"gives NaN: {spec.path} overflows in {spec.dtype}, or is damaged."
                )
        return answers

    def _answer(self, model_input: ModelInput) -> ModelOutput:
        if model_input.task == "generation":
            return generate(self._hf_model, model_input, chat=self._chats(default=True))
        if model_input.task == "multiple_choice":
            return option_likelihoods(self._hf_model, model_input, chat=self._chats(default=False))
        if model_input.task == "perplexity":
            return token_losses(self._hf_model, model_input)
        return (image_logits if self._head == "image" else text_logits)(self._hf_model, model_input)

    def _chats(self, *, default: bool) -> bool:
        has_template = bool(getattr(self._hf_model.tokenizer, "chat_template", None))
        if self._spec.chat and not has_template:
            raise InputError(f"{self._spec.path} has no chat template. Leave out chat: true.")
        return default and has_template if self._spec.chat is None else self._spec.chat

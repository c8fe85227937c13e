"""A Hugging Face model: one set of weights, for every task that its head allows."""

import numpy as np
import torch

from samescore._errors import DeviceError, InputError, RowError
from samescore._models.card import check_config, check_head, read_card
from samescore._models.generation import generate
from samescore._models.heads import head_of
from samescore._models.hub import opening
from samescore._models.likelihood import option_likelihoods, token_losses
from samescore._models.logits import image_logits, text_logits
from samescore._models.network import open_network
from samescore._models.prompts import refuse_surrogates
from samescore._models.questions import Answers, Questions
from samescore._models.snapshots import cached_folder
from samescore._models.spec import ModelSpec


class Pretrained:
    def __init__(self, spec: ModelSpec, device: str) -> None:
        card = read_card(spec, download=True)
        assert card.config is not None
        check_config(spec, card.config)
        head = head_of(card.config)
        assert head is not None
        commit = card.spec.revision
        folder = str(cached_folder(spec.path, commit)) if commit else card.spec.path
        with opening(spec.path, device):
            self._network = open_network(spec, folder, head, device)
        self._spec, self._head = spec, head
        self.device = ",".join(self._network.devices)

    def __call__(self, questions: Questions) -> Answers:
        spec = self._spec
        check_head(spec.path, self._head, questions.task, images=questions.images is not None)
        refuse_surrogates(questions)
        try:
            with torch.inference_mode():
                answers = self._answer(questions)
        except torch.cuda.OutOfMemoryError as error:
            raise DeviceError(
                f"{spec.path} ran out of memory on {self.device}, with {questions.size:,} samples in {spec.dtype}. "
                "Lower the batch size or max_length, or use dtype: bfloat16."
            ) from error
        for row, numbers in enumerate(answers.prediction if questions.task != "generation" else ()):
            if np.isnan(numbers).any():
                raise RowError(
                    "input", row, f"gives NaN: {spec.path} overflows in {spec.dtype}, or is damaged."
                )
        return answers

    def _answer(self, questions: Questions) -> Answers:
        if questions.task == "generation":
            return generate(self._network, questions, chat=self._chats(default=True))
        if questions.task == "multiple_choice":
            return option_likelihoods(self._network, questions, chat=self._chats(default=False))
        if questions.task == "perplexity":
            return token_losses(self._network, questions)
        return (image_logits if self._head == "image" else text_logits)(self._network, questions)

    def _chats(self, *, default: bool) -> bool:
        has_template = bool(getattr(self._network.tokenizer, "chat_template", None))
        if self._spec.chat and not has_template:
            raise InputError(f"{self._spec.path} has no chat template. Leave out chat: true.")
        return default and has_template if self._spec.chat is None else self._spec.chat

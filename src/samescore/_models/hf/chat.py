"""Prompts as text, through the chat template where it applies. This needs a tokenizer, but no weights."""

import datetime
import re
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from samescore._errors import InputError, RowError
from samescore._models.backend import Backend, hashed
from samescore._models.prompts import as_chat, plain_inputs
from samescore._models.reasoning import closing
from samescore._models.requests import ModelInput, Request
from samescore._models.spec import ModelSpec

#: Some templates print the date, so that outputs would change overnight. This is Llama's own default.
_TODAY = datetime.datetime(2024, 7, 26)
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


def _uses_chat(spec: ModelSpec, model_input: ModelInput, *, has_template: bool) -> bool:
    """Whether the prompts are turns of a chat. Raw ones have been through the template already."""
    if model_input.request not in (Request.GENERATION, Request.CONTINUATION):
        return False
    if spec.chat is None:
        return has_template and model_input.request == Request.GENERATION and not model_input.raw
    if spec.chat and not has_template:
        raise InputError(f"{spec.path} has no chat template. Leave out chat: true.")
    return spec.chat


@dataclass(frozen=True)
class Chat:
    spec: ModelSpec
    tokenizer: Any

    def is_used(self, model_input: ModelInput) -> bool:
        return _uses_chat(
            self.spec, model_input, has_template=bool(getattr(self.tokenizer, "chat_template", None))
        )

    def is_applied(self, model_input: ModelInput) -> bool:
        return self.is_used(model_input) and not model_input.raw

    def render(self, model_input: ModelInput) -> list[str]:
        """Each sample's text before its answer."""
        if not self.is_applied(model_input):
            return plain_inputs(model_input)
        return [self.prompt(model_input, row) for row in range(model_input.size)]

    def prompt(self, model_input: ModelInput, row: int, option: int = 0) -> str:
        """Where the template opens a block of reasoning, a continuation is scored after the block's end."""
        text = self.templated(model_input, row, option)
        return text + closing(text) if model_input.request == Request.CONTINUATION else text

    def templated(self, model_input: ModelInput, row: int, option: int = 0) -> str:
        import jinja2

        try:
            return self.text(as_chat(model_input, row, option))
        except jinja2.TemplateError as error:
            raise RowError("prompt", row, f"is refused by the model's chat template: {error}") from None

    def text(self, messages: list[dict[str, str]], **options: Any) -> str:
        template = _CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), self.tokenizer.get_chat_template())
        options = {"add_generation_prompt": True} | options | (self.spec.chat_template_kwargs or {})
        return str(
            self.tokenizer.apply_chat_template(messages, tokenize=False, chat_template=template, **options)
        )

    def end_of_turn(self) -> int | None:
        """The token that the template puts after the assistant's text, if it is one of the tokenizer's added ones."""
        import jinja2

        messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Goodbye"}]
        try:
            after = self.text(messages, add_generation_prompt=False).partition("Goodbye")[2].lstrip()
        except jinja2.TemplateError:
            return None
        added: dict[str, int] = self.tokenizer.get_added_vocab()
        return added.get(max((name for name in added if after.startswith(name)), key=len, default=""))


class ChatBackend(Backend):
    """A back end that applies a Hugging Face chat template itself."""

    @property
    @abstractmethod
    def chat_template(self) -> str | None: ...

    @property
    @abstractmethod
    def chat(self) -> Chat: ...

    def render(self, model_input: ModelInput) -> list[str]:
        return self.chat.render(model_input) if self._uses_chat(model_input) else plain_inputs(model_input)

    def settings(self, model_input: ModelInput) -> dict[str, Any]:
        """The chat template is recorded by its hash."""
        template = hashed(self.chat_template)[:12] if self._uses_chat(model_input) else None
        variables = self.spec.chat_template_kwargs if template else None
        settings = super().settings(model_input) | {"chat_template": template}
        return settings | ({"chat_template_kwargs": variables} if variables else {})

    def chat_text(self, messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        """For lm-eval, which applies the template while it builds its requests. Without `add_generation_prompt`, the
        last message is left open."""
        import jinja2

        if self.chat_template is None:
            raise InputError(f"{self.spec.path} has no chat template. Leave out chat: true.")
        try:
            return self.chat.text(
                messages,
                add_generation_prompt=add_generation_prompt,
                continue_final_message=not add_generation_prompt,
            )
        except jinja2.TemplateError as error:
            raise InputError(f"The chat template of {self.spec.path} refuses a prompt: {error}") from None

    def _uses_chat(self, model_input: ModelInput) -> bool:
        return _uses_chat(self.spec, model_input, has_template=self.chat_template is not None)

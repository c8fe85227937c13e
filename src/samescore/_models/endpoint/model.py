"""A model behind an OpenAI-compatible endpoint. Whatever is not plainly an answer raises."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from samescore._errors import InputError, RowError, SameScoreError
from samescore._models.endpoint.client import Client, RefusedError
from samescore._models.prompts import (
    applying,
    as_chat,
    as_text,
    before_stop,
    refuse_surrogates,
    split_options,
    unfinished_remark,
)
from samescore._models.requests import ModelInput, ModelOutput, Request
from samescore._models.spec import ModelSpec

#: The reasons that servers give for an answer that came to its end.
_ENDED = ("stop", "eos", "eos_token", "stop_sequence", "end_turn")
_MOST_STOP_STRINGS = 4  # OpenAI takes no more. All of them are applied here.
_NEEDS_ECHO = (
    "Multiple choice and perplexity need /completions with echo and logprobs, as vLLM offers. "
    "Ask this model by generation, or load its weights."
)


class Endpoint:
    device = "endpoint"

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._client = spec, Client(spec)
        self._length_field = "max_tokens"

    def __call__(self, model_input: ModelInput) -> ModelOutput:
        refuse_surrogates(model_input)
        if model_input.request is Request.CONTINUATION:
            return self._option_likelihoods(model_input)
        if model_input.request is Request.WHOLE_TEXT:
            return self._token_losses(model_input)
        found = self._client.map(functools.partial(self._generate, model_input), range(model_input.size))
        remarks = {unfinished_remark(model_input): [is_unfinished for _, is_unfinished in found]}
        return ModelOutput([text for text, _ in found], applying(remarks))

    def _generate(self, model_input: ModelInput, row: int) -> tuple[str, bool]:
        body: dict[str, Any] = {"temperature": model_input.temperature, "top_p": model_input.top_p}
        if stop := [each for each in model_input.stop if each]:
            body["stop"] = stop[:_MOST_STOP_STRINGS]
        if model_input.temperature and model_input.seeds:
            body["seed"] = model_input.seeds[row] % 2**31
        with self._reading(row):
            if self._spec.chat is False:
                body |= {"prompt": as_text(model_input, row), "max_tokens": model_input.max_new_tokens}
                choice = self._choice(self._post("completions", body))
                text = choice["text"]
            else:
                body["messages"] = as_chat(model_input, row)
                choice = self._choice(self._chat(body, model_input.max_new_tokens))
                text = self._said(choice)
            if not isinstance(text, str):
                raise TypeError("it has no text")
            answer = before_stop(text, stop)
            return answer, choice["finish_reason"] == "length" and answer == text

    def _chat(self, body: dict[str, Any], length: int) -> Any:
        """OpenAI's later models refuse `max_tokens`, while other servers pass over its successor in silence."""
        field = self._length_field
        try:
            return self._post("chat/completions", body | {field: length})
        except RefusedError as error:
            if field != "max_tokens" or "max_completion_tokens" not in str(error):
                raise
        response = self._post("chat/completions", body | {"max_completion_tokens": length})
        self._length_field = "max_completion_tokens"
        return response

    def _said(self, choice: Any) -> Any:
        message = choice["message"]
        if message.get("refusal"):
            raise RefusedError(
                f"was refused by {self._client.url} ({self._client.quoted(message['refusal'])})."
            )
        has_thought = message.get("reasoning") or message.get("reasoning_content")
        if has_thought and choice["finish_reason"] == "length":
            return message.get("content") or ""  # It spent all its tokens before it came to answer.
        return message["content"]

    def _option_likelihoods(self, model_input: ModelInput) -> ModelOutput:
        """An option is what the joined text has beyond the prompt's number of tokens, as with loaded weights."""
        assert model_input.choices is not None
        asks = []
        for row, choices in enumerate(model_input.choices):
            context, options = split_options(as_text(model_input, row), model_input.answer_separator, choices)
            if not context:
                raise RowError(
                    "prompt", row, "is empty, but an endpoint gives no likelihood for a first token."
                )
            asks += [(row, context + option) for option in ("", *options)]
        found = iter(self._client.map(self._echo, asks))
        totals = []
        for row, choices in enumerate(model_input.choices):
            before = len(next(found)[0])
            targets = [next(found)[0][before:] for _ in choices]
            if [] in targets:
                problem = (
                    f"has no tokens of its own in option {targets.index([]) + 1}, so that has no likelihood."
                )
                raise RowError("choices", row, problem)
            totals.append([math.fsum(each) for each in targets])
        return ModelOutput(totals)

    def _token_losses(self, model_input: ModelInput) -> ModelOutput:
        assert model_input.texts is not None
        if model_input.window or model_input.stride:
            raise InputError(
                f"An endpoint reads each text whole, since the tokenizer of {self._spec.path} is not at hand. "
                "Leave out window and stride, or load its weights."
            )
        found = self._client.map(self._echo, [(row, texts[0]) for row, texts in enumerate(model_input.texts)])
        remark = "had their first token left unscored, since the server puts none before it"
        losses = [-np.array(values, np.float32) for values, _ in found]
        return ModelOutput(losses, applying({remark: [lacks_first for _, lacks_first in found]}))

    def _echo(self, ask: tuple[int, str]) -> tuple[list[float], bool]:
        """The log-probability of each token but the first, and whether that one is a part of the text."""
        row, text = ask
        if not text:
            return [], False
        # Not every server takes max_tokens=0.
        body = {"prompt": text, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
        with self._reading(row):
            try:
                response = self._post("completions", body)
            except RefusedError as error:
                if "echo" in str(error) or "logprobs" in str(error):
                    raise InputError(f"A request {error} {_NEEDS_ECHO}") from None
                raise
            listed = self._choice(response).get("logprobs") or {}
            values = listed.get("token_logprobs")
            # Only an echoed first token has no probability.
            if not values or values[0] is not None:
                raise InputError(
                    f"{self._client.url} does not give the likelihoods of a prompt. {_NEEDS_ECHO}"
                )
            count = response["usage"]["prompt_tokens"]
            if len(values) - count not in (0, 1):
                raise ValueError("it has not one log-probability for each token")
            values = values[1:count]
            if not all(type(value) in (int, float) and not math.isnan(value) for value in values):
                raise ValueError("a log-probability is not a number")
            first = listed["tokens"][0]
            return values, not (first == "" or (first[0] in "<[" and not text.startswith(first)))

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        return self._client.post(path, {"model": self._spec.path, **body})

    def _choice(self, response: Any) -> Any:
        url = self._client.url
        if error := response.get("error") or response["choices"][0].get("error"):
            raise RefusedError(f"failed at {url} ({self._client.quoted(error)}).")
        choice = response["choices"][0]
        if (reason := choice["finish_reason"]) not in (*_ENDED, "length"):
            raise RefusedError(
                f"got no whole answer from {url}: finish_reason is {self._client.quoted(reason)}."
            )
        return choice

    @contextlib.contextmanager
    def _reading(self, row: int) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            raise RowError("prompt", row, str(error)) from None
        except SameScoreError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            reason = self._client.quoted(f"{type(error).__name__}: {error}")
            problem = f"got a response from {self._client.url} that is not in OpenAI's form ({reason})."
            raise RowError("prompt", row, problem) from None

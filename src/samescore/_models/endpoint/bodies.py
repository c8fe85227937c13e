"""The bodies of requests, in OpenAI's form."""

import json
from typing import Any

from samescore._models.prompts import as_chat, as_text
from samescore._models.requests import ModelInput, Request
from samescore._models.spec import ModelSpec

Body = dict[str, Any]

_MOST_STOP_STRINGS = 4  # OpenAI takes no more. All of them are applied to the answer afterwards.


def is_chat(spec: ModelSpec, model_input: ModelInput) -> bool:
    """Generation is a chat by default, but not for lm-eval's texts."""
    default = not model_input.raw
    return model_input.request is Request.GENERATION and (default if spec.chat is None else spec.chat)


def shown(spec: ModelSpec, model_input: ModelInput, row: int) -> str:
    """What the server is sent for a sample. It applies the chat template itself, so a chat shows as its messages."""
    if is_chat(spec, model_input):
        return json.dumps(as_chat(model_input, row), ensure_ascii=False)
    return model_input.texts[row][0] if model_input.texts else as_text(model_input, row)


def extra_fields(spec: ModelSpec) -> Body:
    template = {"chat_template_kwargs": spec.chat_template_kwargs} if spec.chat_template_kwargs else {}
    return template | (spec.extra_body or {})


def generation_body(spec: ModelSpec, model_input: ModelInput, row: int) -> Body:
    body: Body = {
        "temperature": model_input.temperature,
        "top_p": model_input.top_p if model_input.top_p < 1 else None,
        "stop": model_input.stop_of(row)[:_MOST_STOP_STRINGS] or None,
        "seed": model_input.seeds[row] % 2**31 if model_input.temperature and model_input.seeds else None,
        "max_tokens": model_input.token_limit_of(row),
    }
    if is_chat(spec, model_input):
        body["messages"] = as_chat(model_input, row)
    else:
        body["prompt"] = as_text(model_input, row)
    return {name: value for name, value in (body | extra_fields(spec)).items() if value is not None}


def echo_body(text: str) -> Body:
    """Asks for the log-probability of each token of the text. Not every server takes max_tokens=0."""
    return {"prompt": text, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}

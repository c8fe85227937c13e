"""A model behind an OpenAI-compatible endpoint. Whatever is not plainly an answer raises."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from threading import Event
from typing import Any, TypedDict

import numpy as np

from samescore._errors import InputError, RowError, SameScoreError
from samescore._models.endpoint.bodies import Body, echo_body, generation_body, is_chat, shown
from samescore._models.endpoint.client import BadRequestError, Client
from samescore._models.endpoint.pool import RefusedError, RequestPool
from samescore._models.prompts import continuations, refuse_surrogates
from samescore._models.reasoning import Completion, generated, read_reply
from samescore._models.requests import Details, ModelInput, ModelOutput, Request
from samescore._models.spec import ModelSpec

#: The reasons that servers give for an answer that came to its end.
_ENDED = ("stop", "eos", "eos_token", "stop_sequence", "end_turn")
#: Fields that a request can do without. If a refusal names several, the first is left out.
_OPTIONAL = ("top_p", "stop", "seed", "temperature")
_NEEDS_ECHO = (
    "Multiple choice and perplexity need /completions with echo and logprobs, as vLLM offers. "
    "Give the model `chat: true`, and a benchmark asks for the answer's letter instead; or load its weights."
)


class _Echo(TypedDict):
    """A text's tokens, without the first, which has no likelihood."""

    log_probabilities: list[float]
    #: Whether each was the likeliest. None if the server does not say.
    greedy: list[bool] | None
    #: Whether the first token was a part of the text, and not a start token.
    lacks_first: bool


class Endpoint:
    """It may be called from several threads."""

    device = "endpoint"

    def __init__(self, spec: ModelSpec, answers: Path | None, opening: str = "") -> None:
        """`opening` is a prompt from the server's chat template, if that is known to open reasoning."""
        self._opening = opening
        self._spec, self._client, self._pool = spec, Client(spec), RequestPool(spec.concurrency, answers)
        #: The fields that this server has refused.
        self._refused: frozenset[str] = frozenset()
        #: Whether the model reasons before it answers. None until a reply shows it.
        self._reasons: bool | None = None

    def __call__(self, model_input: ModelInput) -> ModelOutput:
        refuse_surrogates(model_input)
        texts = [shown(self._spec, model_input, row) for row in range(model_input.size)]
        answer = {
            Request.GENERATION: self._generate,
            Request.CONTINUATION: self._continuation_likelihoods,
            Request.WHOLE_TEXT: self._token_losses,
        }[model_input.request]
        return answer(model_input, texts)

    def _generate(self, model_input: ModelInput, texts: list[str]) -> ModelOutput:
        bodies = [generation_body(self._spec, model_input, row) for row in range(model_input.size)]
        answers = self._pool.answers(self._complete, list(enumerate(bodies)), model_input.seeds)
        remarks = {
            f"were sent without {name}, which the server refuses": [
                name in each["left_out"] for each in answers
            ]
            for name in _OPTIONAL
        }
        completions = [
            Completion(**each["completion"])._replace(prompt=text)
            for each, text in zip(answers, texts, strict=True)
        ]
        opening = self._opening if is_chat(self._spec, model_input) else ""
        return generated(model_input, completions, remarks, opening=opening)

    def _complete(self, body: Body, giving_up: Event) -> dict[str, Any]:
        """A server would apply stop strings inside the reasoning too, so a model that reasons is sent none."""
        if self._reasons or (self._opening and "messages" in body):
            body = _without(body, {"stop"})
        with self._reading():
            response, left_out = self._post_what_is_accepted(body, giving_up)
            choice = self._choice(response)
            completion = self._completion(choice, response.get("usage") or {})
        reply = read_reply(completion.output, prompt=body.get("prompt", ""))
        has_reasoned = completion.reasoning is not None or reply.reasoning is not None
        has_ended, had_stop = completion.finish_reason == "stop", "stop" in body and "stop" not in left_out
        if has_reasoned or (has_ended and not had_stop and self._reasons is None):
            self._reasons = has_reasoned
        # Reasoning that a chat template has opened shows only at its end. vLLM and SGLang name a stop string that hit.
        was_hit = "messages" in body and isinstance(
            choice.get("stop_reason", choice.get("matched_stop")), str
        )
        may_be_cut = not reply.answer.strip() if has_reasoned else was_hit and self._reasons is not False
        if had_stop and has_ended and may_be_cut:
            return self._complete(_without(body, {"stop"}), giving_up)
        return {"completion": completion._asdict(), "left_out": left_out}

    def _post_what_is_accepted(self, body: Body, giving_up: Event) -> tuple[Any, list[str]]:
        """The response, and the fields that had to be left out. A field counts as refused only if that helped."""
        # /completions has no other name for max_tokens, and without it answers with 16 tokens.
        as_chat = "messages" in body
        refused = self._refused if as_chat else self._refused - {"max_tokens"}
        while True:
            sent = _without(body, refused)
            if "max_tokens" in refused and "max_tokens" in body:
                # OpenAI's later models want this name, while other servers ignore it in silence.
                sent.setdefault("max_completion_tokens", body["max_tokens"])
            try:
                response = self._client.post(
                    "chat/completions" if as_chat else "completions", sent, giving_up
                )
            except BadRequestError as error:
                named = ["max_tokens"] if as_chat and error.names("max_completion_tokens") else []
                named += [name for name in _OPTIONAL if error.names(name)]
                if not (field := next((name for name in named if name in sent), None)):
                    raise
                refused |= {field}
            else:
                self._refused |= refused
                return response, [name for name in _OPTIONAL if name in refused and name in body]

    def _completion(self, choice: Any, usage: Any) -> Completion:
        message = choice["message"] if "message" in choice else {"content": choice["text"]}
        if message.get("refusal"):
            raise RefusedError(
                f"was refused by {self._client.url} ({self._client.quoted(message['refusal'])})."
            )
        text, reasoning = (
            message.get("content"),
            message.get("reasoning") or message.get("reasoning_content") or None,
        )
        if isinstance(text, list):  # Mistral's parts.
            reasoning = (
                "".join(each["text"] for part in text for each in part.get("thinking", ())) or reasoning
            )
            text = "".join(part.get("text", "") for part in text)
        if reasoning is None and (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"):
            reasoning = ""
        if text is None and reasoning is not None:
            text = ""
        if not isinstance(text, str) or not isinstance(reasoning, str | None):
            raise TypeError("it has no text")
        counts = [
            each if type(each) is int else None
            for each in map(usage.get, ("prompt_tokens", "completion_tokens"))
        ]
        return Completion(
            text, "length" if choice["finish_reason"] == "length" else "stop", None, reasoning, *counts
        )

    def _continuation_likelihoods(self, model_input: ModelInput, texts: list[str]) -> ModelOutput:
        """A continuation is what the joined text has beyond the context's number of tokens, as with loaded weights."""
        samples = [continuations(model_input, row) for row in range(model_input.size)]
        rows: dict[str, int] = {}
        for row, pairs in enumerate(samples):
            for context, option in pairs:
                if not context:
                    raise RowError(
                        "prompt", row, "is empty, but an endpoint gives no likelihood for a first token."
                    )
                rows.setdefault(context, row)
                rows.setdefault(context + option, row)
        echoes = self._echoes(rows)
        totals: list[list[float]] = [[] for _ in samples]
        greedy: list[list[bool]] = [[] for _ in samples]
        for row, pairs in enumerate(samples):
            for place, (context, option) in enumerate(pairs, 1):
                start, whole = len(echoes[context]["log_probabilities"]), echoes[context + option]
                if len(whole["log_probabilities"]) <= start:
                    problem = f"has no tokens of its own in option {place}, so that has no likelihood."
                    raise RowError("choices", row, problem)
                if model_input.greedy and whole["greedy"] is None:
                    raise InputError(
                        f"{self._client.url} gives no top_logprobs, which tell the greedy token."
                    )
                totals[row].append(math.fsum(whole["log_probabilities"][start:]))
                greedy[row].append(all((whole["greedy"] or ())[start:]))
        details = (
            Details(model_input=texts, greedy=greedy) if model_input.greedy else Details(model_input=texts)
        )
        return ModelOutput(totals, details=details)

    def _token_losses(self, model_input: ModelInput, texts: list[str]) -> ModelOutput:
        if model_input.window or model_input.stride:
            raise InputError(
                f"An endpoint reads each text whole, since the tokenizer of {self._spec.path} is not at hand. "
                "Leave out window and stride, or load its weights."
            )
        echoes = self._echoes({text: row for row, text in enumerate(texts) if text})
        echoes[""] = _Echo(log_probabilities=[], greedy=[], lacks_first=False)
        remark = "had their first token left unscored, since the server puts none before it"
        losses = [-np.array(echoes[text]["log_probabilities"], np.float32) for text in texts]
        return ModelOutput(losses, {remark: [echoes[text]["lacks_first"] for text in texts]})

    def _echoes(self, rows: dict[str, int]) -> dict[str, _Echo]:
        """`rows` has the row that each text belongs to."""
        answers = self._pool.answers(self._echo, [(row, echo_body(text)) for text, row in rows.items()])
        return dict(zip(rows, answers, strict=True))

    def _echo(self, body: Body, giving_up: Event) -> _Echo:
        try:
            response = self._client.post("completions", body, giving_up)
        except BadRequestError as error:
            if error.names("echo") or error.names("logprobs"):
                raise InputError(f"A request {error} {_NEEDS_ECHO}") from None
            raise
        with self._reading():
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
            values, tops, first = (
                values[1:count],
                (listed.get("top_logprobs") or [])[1:count],
                listed["tokens"][0],
            )
            if not all(type(value) in (int, float) and not math.isnan(value) for value in values):
                raise ValueError("a log-probability is not a number")
            greedy = None
            if len(tops) == len(values) and all(tops):
                greedy = [value >= max(top.values()) for value, top in zip(values, tops, strict=True)]
            is_start = first == "" or (first[0] in "<[" and not body["prompt"].startswith(first))
            return _Echo(log_probabilities=values, greedy=greedy, lacks_first=not is_start)

    def _choice(self, response: Any) -> Any:
        url, quoted = self._client.url, self._client.quoted
        if error := response.get("error") or response["choices"][0].get("error"):
            raise RefusedError(f"failed at {url} ({quoted(error)}).")
        choice = response["choices"][0]
        if (reason := choice["finish_reason"]) not in (*_ENDED, "length"):
            raise RefusedError(f"got no whole answer from {url}: finish_reason is {quoted(reason)}.")
        return choice

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except SameScoreError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            reason = self._client.quoted(f"{type(error).__name__}: {error}")
            raise RefusedError(
                f"got a response from {self._client.url} that is not in OpenAI's form ({reason})."
            ) from None


def _without(body: Body, names: set[str] | frozenset[str]) -> Body:
    return {name: value for name, value in body.items() if name not in names}

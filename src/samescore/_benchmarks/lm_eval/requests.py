"""lm-eval's requests as a `ModelInput`, and a model's outputs as lm-eval's responses."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from samescore._data.dataset import Predicted
from samescore._errors import InputError
from samescore._models.requests import ModelInput, Request
from samescore._tasks._draws import sample_seed

#: In the order in which lm-eval prefers them.
_TOKEN_LIMITS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
#: Settings that we do not have, with the value at which they change nothing.
_NEUTRAL = {"num_beams": 1, "repetition_penalty": 1, "top_k": 0, "min_p": 0}


class Decoding(NamedTuple):
    stop: list[str]
    max_new_tokens: int
    temperature: float
    top_p: float


def decoding_of(settings: Mapping[str, Any]) -> Decoding:
    """Read a task's `generation_kwargs`. One that we cannot honour is an error, which continues "task NAME ...".

    >>> decoding_of({"until": "Q:", "do_sample": False, "temperature": 0.8})
    Decoding(stop=['Q:'], max_new_tokens=256, temperature=0.0, top_p=1.0)
    """
    known = {"until", "do_sample", "temperature", "top_p", *_TOKEN_LIMITS}
    for name, value in settings.items():
        if name not in known and value is not None and value != _NEUTRAL.get(name):
            raise InputError(
                f"generates with {name}: {value}, which we cannot honour. Copy its YAML file, leave that out, and "
                "run the copy as lm-eval:PATH."
            )
    until = settings.get("until") or []
    limit = next((settings[name] for name in _TOKEN_LIMITS if settings.get(name) is not None), 256)
    temperature = 0.0 if settings.get("do_sample") is False else float(settings.get("temperature") or 0)
    top_p = float(settings.get("top_p") or 1) if temperature else 1.0
    return Decoding([until] if isinstance(until, str) else list(until), int(limit), temperature, top_p)


class _Unknown:
    """Stands for the greedy flag of a model that gives none, so that only a score that reads it fails."""

    def __bool__(self) -> bool:
        raise InputError("needs to know what greedy decoding gives, which this model does not say.")

    __int__ = __float__ = __bool__


@dataclass(frozen=True)
class Requests:
    """A task's requests. All likelihoods of one document share a row, so that they can share its context."""

    #: For each document, its lm-eval `Instance`s in order.
    documents: list[list[Any]]
    #: For each row of `model_input`, the instances that it answers.
    rows: list[list[Any]]
    model_input: ModelInput

    def answer(self, outputs: Iterable[Predicted], *, reads_greedy: bool) -> list[dict[str, Any]]:
        """Give each instance its responses. Returns the prediction and the details of each document's first row."""
        replies: dict[int, dict[str, Any]] = {}
        for batch in outputs:
            columns = {"prediction": batch.prediction, **batch.details}
            for place, row in enumerate(batch.rows):
                replies[row] = {name: column[place] for name, column in columns.items()}
        for instances in self.documents:
            for instance in instances:
                instance.resps, instance.filtered_resps = [], {}
        first: dict[int, dict[str, Any]] = {}
        for row, instances in enumerate(self.rows):
            first.setdefault(instances[0].doc_id, replies[row])
            for instance, response in zip(
                instances, self._responses(replies[row], reads_greedy), strict=True
            ):
                instance.resps.append(response)
        return list(first.values())

    def _responses(self, reply: Mapping[str, Any], reads_greedy: bool) -> list[Any]:
        match self.model_input.request:
            case Request.CONTINUATION:
                likelihoods = list(map(float, reply["prediction"]))
                flags, stand_in = reply.get("greedy"), _Unknown() if reads_greedy else False
                greedy = [stand_in] * len(likelihoods) if flags is None else list(map(bool, flags))
                return list(zip(likelihoods, greedy, strict=True))
            case Request.WHOLE_TEXT:
                return [-math.fsum(map(float, reply["prediction"]))]
        return [str(reply["prediction"])]


def requests_of(instances: Sequence[Any], *, seed: int, as_messages: bool) -> Requests:
    """With `as_messages` the contexts are chats in JSON, for a back end that applies its own template."""
    by_document: dict[int, list[Any]] = {}
    for instance in sorted(instances, key=lambda each: (each.doc_id, each.idx)):
        by_document.setdefault(instance.doc_id, []).append(instance)
    documents = list(by_document.values())
    kinds = sorted({instance.request_type for instance in instances})
    if as_messages and kinds != ["generate_until"]:
        raise InputError("needs likelihoods, which this model cannot give in a chat. Leave out --chat.")
    match kinds:
        case ["loglikelihood"]:
            return Requests(documents, documents, _likelihoods(documents))
        case ["loglikelihood_rolling"]:
            rows = [[each] for document in documents for each in document]
            texts = [[each.args[0]] for (each,) in rows]
            return Requests(
                documents, rows, ModelInput(task=Request.WHOLE_TEXT, size=len(rows), texts=texts, raw=True)
            )
        case ["generate_until"]:
            draws = [each for document in documents for each in document for _ in range(each.repeats or 1)]
            return Requests(documents, [[each] for each in draws], _generations(draws, seed, as_messages))
    raise InputError(f"mixes requests of the kinds {' and '.join(kinds)}, and we run one kind for each task.")


def _likelihoods(documents: Sequence[Sequence[Any]]) -> ModelInput:
    contexts = [[instance.args[0] for instance in document] for document in documents]
    is_shared = all(len(set(each)) == 1 for each in contexts)
    return ModelInput(
        task=Request.CONTINUATION,
        size=len(documents),
        prompts=[each[0] for each in contexts] if is_shared else None,
        contexts=None if is_shared else contexts,
        choices=[[instance.args[1] for instance in document] for document in documents],
        greedy=True,
        raw=True,
    )


def _generations(draws: Sequence[Any], seed: int, as_messages: bool) -> ModelInput:
    decodings = [decoding_of(instance.args[1]) for instance in draws]
    sampling = {(each.temperature, each.top_p) for each in decodings}
    if len(sampling) > 1:
        raise InputError("samples its documents at different temperatures, which we cannot honour.")
    ((temperature, top_p),) = sampling
    contexts = [instance.args[0] for instance in draws]
    return ModelInput(
        task=Request.GENERATION,
        size=len(draws),
        stops=[each.stop for each in decodings],
        token_limits=[each.max_new_tokens for each in decodings],
        temperature=temperature,
        top_p=top_p,
        seeds=[sample_seed(seed, row) for row in range(len(draws))] if temperature else None,
        **(_chats(contexts) if as_messages else {"prompts": contexts, "raw": True}),
    )


def _chats(contexts: Sequence[str]) -> dict[str, Any]:
    """Each chat as a system message, pairs of a question and its answer, and the last question."""
    systems, shots, prompts = set(), [], []
    for messages in map(json.loads, contexts):
        systems.add(messages.pop(0)["content"] if messages[0]["role"] == "system" else None)
        *examples, question = (message["content"] for message in messages)
        if messages[-1]["role"] != "user" or len(systems) > 1:
            raise InputError(
                "starts the model's reply or varies the system message, which needs the model's own chat template. "
                "Leave out --chat, or run the model from its weights."
            )
        shots.append([list(pair) for pair in zip(examples[::2], examples[1::2], strict=True)])
        prompts.append(question)
    return {"system": systems.pop(), "shots": shots, "prompts": prompts}

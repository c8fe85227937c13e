"""`samescore doctor --check`: test our promises on this machine, with made-up data and no download."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

import samescore as ss
from samescore._errors import install

_CLASS_METRICS = "accuracy(top_k=(1, 3)), f1, mcc, auroc(scores=logits), log_loss(scores=logits)"
_NUMBER_METRICS = "mse, pearson"
_WORDS = [f"w{number}" for number in range(60)]


@dataclass(frozen=True)
class Check:
    claim: str
    device: str
    outcome: Literal["held", "failed", "skipped"]
    detail: str


def check_exchange(world: ss.World) -> Check:
    """All ranks call this. Each adds its share of the samples, and compares the result with its own of all."""
    claim = "The ranks together give the bits of one process"
    if world.size == 1:
        return Check(claim, world.device, "skipped", "there is one rank; start this as you start your job")
    scores, target = np.random.default_rng(0).normal(size=(2, 1001)).astype(np.float32)
    shared, alone = ss.Evaluator("mse", size=1001), ss.Evaluator("mse", comm="local")
    shared.add(scores[world.rank :: world.size], target[world.rank :: world.size])
    alone.add(scores, target)
    found, expected = shared.compute()["mse"], alone.compute()["mse"]
    return Check(
        claim, world.device, "held" if found == expected else "failed", f"{found!r} against {expected!r}"
    )


def check_devices(devices: Sequence[str]) -> Iterator[Check]:
    # A claim, the library that it needs, how far it is off on a device, and how far it may be.
    claims: list[tuple[str, str, Callable[[str], float], float]] = [
        ("Metrics on tensors agree with those on NumPy arrays", "torch", _metrics_error, 1e-6),
        (
            "Likelihoods on the fast path agree with a plain forward pass",
            "transformers",
            _likelihood_error,
            1e-3,
        ),
        (
            "Greedy decoding on the fast path takes the plain pass's best tokens",
            "transformers",
            _decoding_error,
            1e-3,
        ),
    ]
    for device in devices:
        for claim, library, error_on, tolerance in claims:
            if not all(map(importlib.util.find_spec, ("torch", library))):
                yield Check(claim, device, "skipped", f"it needs {library}. {install('models')}")
                continue
            try:
                error = error_on(device)
            except Exception as raised:  # One broken device or library should not hide the other findings.
                yield Check(claim, device, "failed", f"{type(raised).__name__}: {raised}")
            else:
                outcome: Literal["held", "failed"] = "held" if error <= tolerance else "failed"
                yield Check(claim, device, outcome, f"off by {error:.1e}, of {tolerance:g} allowed")


def _metrics_error(device: str) -> float:
    import torch

    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(500, 10)).astype(np.float32), random.integers(0, 10, 500)
    errors = []
    for specs, columns in [
        (_CLASS_METRICS, (logits, labels)),
        (_NUMBER_METRICS, (logits[:, 0], logits[:, 1])),
    ]:
        on_host, on_device = (ss.Evaluator(specs, comm="local") for _ in range(2))
        on_host.add(*columns)
        on_device.add(*(torch.tensor(column, device=device) for column in columns))
        found = on_device.compute()
        errors += [found[key] - score for key, score in on_host.compute().items()]
    return float(np.abs(errors).max())


def _likelihood_error(device: str) -> float:
    prompts, options = _prompts(), [_WORDS[:3], [*_WORDS[:2], _WORDS[9]], _WORDS[20:21]]
    ask, plain = _tiny_model(device)
    found = ask("multiple_choice", prompts, choices=[list(map(" ".join, options))] * len(prompts))
    expected = [[plain(prompt, option)[0].sum() for option in options] for prompt in prompts]
    return float(np.abs(np.subtract(found, expected)).max())


def _decoding_error(device: str) -> float:
    """By how much a chosen token is less likely than the best one, since near-ties may fall either way."""
    prompts = _prompts()
    ask, plain = _tiny_model(device)
    outputs = ask("generation", prompts, max_new_tokens=8)
    chosen, best = np.hstack(
        [plain(prompt, text.split()) for prompt, text in zip(prompts, outputs, strict=True)]
    )
    return float((best - chosen).max())


def _prompts() -> list[list[str]]:
    """They share a prefix, and differ in length."""
    return [[*_WORDS[:30], *_WORDS[40 : 40 + length][::-1]] for length in (1, 4, 13)]


def _tiny_model(device: str) -> tuple[Callable[..., Any], Callable[[list[str], list[str]], np.ndarray]]:
    """A random model with a sliding window: a function that asks our back end, and one that runs it plainly."""
    import tokenizers
    import torch
    import transformers

    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: place for place, word in enumerate(_WORDS)}, "w0")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    config = transformers.MistralConfig(
        vocab_size=len(_WORDS),
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        sliding_window=16,
        initializer_range=0.2,
        bos_token_id=None,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    model = transformers.MistralForCausalLM(config).to(device).eval()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    return partial(_ask, model, tokenizer, device), partial(_plain_pass, model)


def _ask(
    model: Any, tokenizer: Any, device: str, request: str, prompts: list[list[str]], **settings: Any
) -> Any:
    from samescore._models.backends import open_model
    from samescore._models.hf.in_memory import in_memory
    from samescore._models.requests import ModelInput
    from samescore._models.spec import ModelSpec

    model_input = ModelInput(
        task=request, size=len(prompts), prompts=list(map(" ".join, prompts)), **settings
    )
    with in_memory("check", model, tokenizer, weights_hash="random") as path:
        return open_model(ModelSpec(path=path), device)(model_input).prediction


def _plain_pass(model: Any, prompt: list[str], continuation: list[str]) -> np.ndarray:
    """For each word of the continuation, its log-probability and that of the likeliest word: (2, words)."""
    import torch

    ids = torch.tensor([_WORDS.index(word) for word in prompt + continuation], device=model.device)
    with torch.no_grad():
        scores = model(ids[None]).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    chosen = scores.gather(1, ids[len(prompt) :, None])[:, 0]
    return np.array([chosen.tolist(), scores.amax(1).tolist()])

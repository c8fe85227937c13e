"""A language model's work beside lm-evaluation-harness, on lm-eval's own requests, with both models already loaded.

Each contender runs in a forked process, so that its peak memory is its own.
"""

import contextlib
import functools
import multiprocessing
import os
import resource
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.race import Contender, Race
from samescore._models.backends import open_model
from samescore._models.requests import Model, ModelInput, Request
from samescore._models.spec import ModelSpec

_HUB = Path(__file__).resolve().parents[2] / "shared" / "data" / "hub"
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LIKELIHOOD_BATCH, _GENERATION_BATCH = 64, 32
_TEMPERATURE, _TOP_P = 0.7, 0.95


@dataclass(frozen=True)
class Workload:
    title: str
    target: float
    #: lm-eval's folder and tasks, and how many documents of each.
    folder: str
    tasks: list[str]
    limit: int
    #: The batch sizes that lm-eval tries. The best counts.
    batch_sizes: list[int]
    examples: int | None = None
    chat: bool = False
    max_new_tokens: int = 256
    repeats: int = 1


WORKLOADS = [
    Workload(
        "MMLU, 5 examples, 2 subjects", 5, "mmlu/default", ["mmlu_astronomy", "mmlu_nutrition"], 64, [1, 4], 5
    ),
    Workload("GSM8K with 8 fixed examples", 3, "gsm8k", ["gsm8k_cot"], 32, [8, 32]),
    Workload("HellaSwag, no examples", 2, "hellaswag", ["hellaswag"], 64, [2, 8, 32]),
    Workload("PIQA, no examples", 2, "piqa", ["piqa"], 128, [2, 8, 32]),
    Workload("chat answers of varied length", 1.3, "gsm8k", ["gsm8k"], 32, [16, 32], 0, chat=True),
    Workload("8 repeats of each question", 2, "gsm8k", ["gsm8k"], 4, [16, 32], 0, chat=True, repeats=8),
]

_peaks: dict[str, dict[str, int]] = {}


def races() -> Iterator[Race]:
    for workload in WORKLOADS:
        documents = requests_of(workload)
        peers = {
            f"lm-eval, batches of {size}": functools.partial(theirs, workload, documents, size)
            for size in workload.batch_sizes
        }
        yield Race(
            f"SmolLM2-135M: {workload.title}",
            _forked(workload, "samescore", functools.partial(ours, workload, documents)),
            {name: _forked(workload, name, peer) for name, peer in peers.items()},
            target=workload.target,
            # Sampled texts differ, so only their mean length is compared. A checksum must be equal.
            tolerance=0.3 if workload.repeats > 1 else 1e-4 if _is_likelihood(documents) else 0,
            needs_warm_up=False,  # Each call is a new process.
        )


def report() -> Iterator[str]:
    yield "\nPeak memory (target: no more than lm-eval's):"
    for title, peaks in _peaks.items():
        yield f"- {title}: " + "; ".join(f"{name} {peak / 1024:,.0f} MiB" for name, peak in peaks.items())


def requests_of(workload: Workload) -> list[list[Any]]:
    """lm-eval's requests for each document."""
    peer = _models()[1]
    os.environ["HF_DATASETS_OFFLINE"] = "1"
    import lm_eval.tasks

    folder = Path(lm_eval.tasks.__file__).parent / workload.folder
    documents: dict[tuple[str, int], list[Any]] = {}
    with contextlib.chdir(_HUB):  # Here `datasets` reads a hub name as a folder.
        manager = lm_eval.tasks.TaskManager(include_path=str(folder), include_defaults=False)
        for name, task in manager.load(workload.tasks)["tasks"].items():
            if workload.examples is not None:
                task.set_config("num_fewshot", workload.examples)
            task.build_all_requests(
                limit=workload.limit,
                apply_chat_template=workload.chat,
                chat_template=peer.apply_chat_template,
            )
            for request in task.instances:
                documents.setdefault((name, request.doc_id), []).append(request)
    return [requests for requests in documents.values() for _ in range(workload.repeats)]


def ours(workload: Workload, documents: list[list[Any]]) -> list[float]:
    """In batches of neighbouring prompts, as a suite plans them."""
    order = sorted(range(len(documents)), key=lambda row: documents[row][0].args[0])
    model_input, found = _model_input(workload, documents), {}
    size = _LIKELIHOOD_BATCH if _is_likelihood(documents) else _GENERATION_BATCH
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        found.update(zip(rows, _models()[0](model_input.take(rows)).prediction, strict=True))
    outputs = [found[row] for row in range(len(order))]
    return (
        [each for row in outputs for each in row]
        if _is_likelihood(documents)
        else _summary(workload, outputs)
    )


def theirs(workload: Workload, documents: list[list[Any]], batch_size: int) -> list[float]:
    peer, requests = _models()[1], [request for requests in documents for request in requests]
    peer.batch_size_per_gpu = batch_size
    if _is_likelihood(documents):
        return [each for each, _ in peer.loglikelihood(requests, disable_tqdm=True)]
    settings: dict[str, Any] = {"max_gen_toks": workload.max_new_tokens}
    if workload.repeats > 1:
        settings |= {"do_sample": True, "temperature": _TEMPERATURE, "top_p": _TOP_P, "top_k": 0}
    requests = [replace(each, arguments=(each.args[0], each.args[1] | settings)) for each in requests]
    return _summary(workload, peer.generate_until(requests, disable_tqdm=True))


def _model_input(workload: Workload, documents: list[list[Any]]) -> ModelInput:
    firsts, seconds = ([[each.args[side] for each in requests] for requests in documents] for side in (0, 1))
    if _is_likelihood(documents):
        return ModelInput(
            task=Request.CONTINUATION, size=len(documents), contexts=firsts, choices=seconds, raw=True
        )
    return ModelInput(
        task=Request.GENERATION,
        size=len(documents),
        prompts=[each[0] for each in firsts],
        stops=[each[0]["until"] for each in seconds],
        seeds=list(range(len(documents))),
        max_new_tokens=workload.max_new_tokens,
        temperature=_TEMPERATURE if workload.repeats > 1 else 0,
        top_p=_TOP_P,
        raw=True,
    )


def _is_likelihood(documents: list[list[Any]]) -> bool:
    return bool(documents[0][0].request_type == "loglikelihood")


def _summary(workload: Workload, texts: Sequence[str]) -> list[float]:
    if workload.repeats > 1:
        return [sum(map(len, texts)) / len(texts)]
    return [zlib.crc32(text.encode()) for text in texts]


@functools.cache
def _models() -> tuple[Model, Any]:
    import torch
    from lm_eval.models.huggingface import HFLM

    torch.manual_seed(0)
    return open_model(ModelSpec(path=_MODEL), "cpu"), HFLM(_MODEL, device="cpu", dtype="float32")


def _forked(workload: Workload, name: str, contender: Contender) -> Contender:
    def run() -> Sequence[float]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            scores, _peaks.setdefault(workload.title, {})[name] = pool.submit(_with_peak, contender).result()
        return scores

    return run


def _with_peak(contender: Contender) -> tuple[Sequence[float], int]:
    return contender(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

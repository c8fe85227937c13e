"""Text metrics on WMT24: strings in and score out, with nothing kept from one run to the next."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import jiwer
import sacrebleu
from rouge_score import rouge_scorer
from rouge_score_rs import rouge_scorer as rust_scorer

from benchmarks.race import Contender, Race
from samescore import metrics

WMT24 = Path(__file__).resolve().parents[2] / "shared" / "data" / "wmt24"
ROUGE_TYPES = ["rouge1", "rouge2", "rougeL"]

Texts = tuple[list[str], list[str]]


def races() -> Iterator[Race]:
    texts = hypotheses, references = _gpt_4("cs-uk")
    for title, metric, peer, target in [
        ("BLEU", metrics.Bleu(), sacrebleu.BLEU, 45),
        ("chrF", metrics.Chrf(), sacrebleu.CHRF, 60),
        ("TER", metrics.Ter(), sacrebleu.TER, 100),
    ]:
        yield Race(
            f"{title}, WMT24 cs-uk",
            _ours(metric, texts),
            {"sacrebleu": _sacrebleu(peer, texts)},
            target,
            inputs=texts,
        )
    for title, metric, rate in [("WER", metrics.Wer(), jiwer.wer), ("CER", metrics.Cer(), jiwer.cer)]:
        peers = {"jiwer": lambda rate=rate: [rate(references, hypotheses)]}
        yield Race(f"{title}, WMT24 cs-uk", _ours(metric, texts), peers, target=1, inputs=texts)
    yield from rouge()


def rouge() -> Iterator[Race]:
    """The peers read only a-z and 0-9, so we do too. Our other tokenizer is the same code with another table."""
    texts = hypotheses, references = _gpt_4("en-de")
    ours = _ours(metrics.Rouge(tokenizer="ascii"), texts)

    def in_python() -> list[float]:
        return _mean_f1(list(map(rouge_scorer.RougeScorer(ROUGE_TYPES).score, references, hypotheses)))

    def in_rust() -> list[float]:
        return _mean_f1(rust_scorer.RougeScorer(ROUGE_TYPES).score_batch(references, hypotheses))

    yield Race("ROUGE-1, 2 and L, WMT24 en-de", ours, {"rouge-score": in_python}, target=40, inputs=texts)
    yield Race("ROUGE-1, 2 and L, WMT24 en-de", ours, {"rouge-score-rs": in_rust}, target=1, inputs=texts)


def report() -> Iterator[str]:
    """Ten times the corpus should take ten times as long, and at most ten times the memory."""
    hypotheses, references = _gpt_4("cs-uk")
    yield "\n| WMT24 cs-uk, repeated | time, 10 copies | 100 copies | peak memory, 10 copies | 100 copies |"
    yield "|---|---|---|---|---|"
    for metric in [metrics.Bleu(), metrics.Chrf(), metrics.Ter(), metrics.Rouge(), metrics.Wer()]:
        runs = [_ours(metric, (hypotheses * copies, references * copies)) for copies in (10, 100)]
        times = [f"{min(_seconds(run) for _ in range(3)) * 1e3:,.0f} ms" for run in runs]
        peaks = [f"{_peak_bytes(run) / 1e6:,.1f} MB" for run in runs]
        yield f"| {' | '.join([metric.name, *times, *peaks])} |"
    seconds = min(_interval_seconds((hypotheses, references), seed) for seed in range(5))
    yield f"\n1,000 resamples of BLEU, chrF and TER together (target: under 200 ms): {seconds * 1e3:.0f} ms."


def _interval_seconds(texts: Texts, seed: int) -> float:
    results = [metric(*texts) for metric in (metrics.Bleu(), metrics.Chrf(), metrics.Ter())]
    return _seconds(lambda: [result.interval(key, seed=seed).low for result in results for key in result])


def _gpt_4(pair: str) -> Texts:
    def lines(name: str) -> list[str]:
        return (WMT24 / pair / name).read_bytes().decode().split("\n")[1:-1]  # The first line is a canary.

    return lines("systems/GPT-4.txt"), lines("refA.txt")


def _ours(metric: Any, texts: Texts) -> Contender:
    return lambda: list(metric(*texts).values())


def _sacrebleu(peer: Callable[[], Any], texts: Texts) -> Contender:
    # A new object each time, since a tokenizer remembers the lines that it has cut.
    return lambda: [peer().corpus_score(texts[0], [texts[1]]).score]


def _mean_f1(samples: list[Any]) -> list[float]:
    return [fmean(sample[name].fmeasure for sample in samples) for name in ROUGE_TYPES]


def _seconds(run: Contender) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _peak_bytes(run: Contender) -> int:
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

"""Our metrics beside the packages that define them."""

import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from tests.metrics.text.corpora import streams


def peer_of(metric):
    options = dict(vars(metric))
    if metric.name == "bleu":
        options.update(tokenize=options.pop("tokenizer"), trg_lang=options.pop("language") or "", force=True)
    return {"bleu": sacrebleu.BLEU, "chrf": sacrebleu.CHRF, "ter": sacrebleu.TER}[metric.name](**options)


def assert_agrees_with_sacrebleu(metric, hypotheses, references):
    """Every sample's statistics are equal, and so are the corpus's score and signature."""
    peer = peer_of(metric)
    expected = peer._extract_corpus_statistics(hypotheses, streams(references))
    counts = metric.measure(hypotheses, references, {})["counts"]._columns["values"]
    for row, (ours, theirs) in enumerate(zip(counts, expected, strict=True)):
        assert np.ravel(ours).tolist() == theirs, (hypotheses[row], references[row])

    result = metric(hypotheses, references)
    assert result[metric.name] == pytest.approx(peer._aggregate_and_compute(expected).score, abs=1e-9)
    fields = str(peer.get_signature()).rpartition("|version:")[0]
    assert result.signatures[metric.name].startswith(f"{metric.name}|{fields}|")


def assert_agrees_with_rouge_score(metric, hypotheses, references):
    scorer = RougeScorer(metric.types, use_stemmer=metric.stem)
    expected = [scorer.score_multi(*sample) for sample in zip(references, hypotheses, strict=True)]
    result = metric(hypotheses, references)
    sentences = result.per_sample()
    for key in metric.types:
        scores = [each[key].fmeasure for each in expected]
        assert sentences[key] == pytest.approx(scores, abs=1e-12)
        assert result[key] == pytest.approx(np.mean(scores), abs=1e-12)

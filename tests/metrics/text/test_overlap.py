"""ROUGE, error rates and SQuAD's scores against their reference packages."""

import math

import jiwer
import pytest

from samescore.metrics import Cer, ExactMatch, Rouge, TokenF1, Wer
from tests.metrics.text.corpora import ENGLISH, PIECES, awkward_corpus, long_corpus
from tests.metrics.text.oracles import assert_agrees_with_rouge_score

TYPES = ["rouge1", "rouge2", "rouge3", "rouge4", "rougeL", "rougeLsum"]
# Both algorithms work on blocks of 64 tokens.
AROUND_BLOCKS = [1, 63, 64, 65, 127, 128, 129, 200]


@pytest.mark.parametrize("stem", [False, True])
@pytest.mark.parametrize(("tokenizer", "pieces"), [("unicode", ENGLISH), ("ascii", PIECES)])
def test_rouge_is_rouge_scores(tokenizer, pieces, stem):
    metric = Rouge(types=TYPES, tokenizer=tokenizer, stem=stem)
    assert_agrees_with_rouge_score(metric, *awkward_corpus(0, 200, pieces))


@pytest.mark.parametrize("vocabulary", [2, 10, 200])
@pytest.mark.parametrize("separators", [" ", " " * 5 + "\n", " " * 80 + "\n"], ids=["one", "short", "long"])
def test_rouge_l_and_lsum_are_rouge_scores_on_long_summaries(vocabulary, separators):
    hypotheses, references = long_corpus(0, AROUND_BLOCKS, vocabulary, separators)
    assert_agrees_with_rouge_score(Rouge(types=["rougeLsum", "rougeL"]), hypotheses, references)
    assert_agrees_with_rouge_score(
        Rouge(types=["rougeLsum", "rougeL"]), [r for [r] in references], [[h] for h in hypotheses]
    )


def test_rouge_works_on_cyrillic_and_chinese():
    assert Rouge()(["кот спит тут"], ["кот спит дома"])["rouge1"] == 2 / 3
    # Six of seven characters are shared, and four of six pairs.
    assert Rouge()(["小猫在窗边睡觉"], ["小猫在门边睡觉"]) == {
        "rouge1": 6 / 7,
        "rouge2": 4 / 6,
        "rougeL": 6 / 7,
    }


@pytest.mark.parametrize(
    ("metric", "process"), [(Wer(), jiwer.process_words), (Cer(), jiwer.process_characters)]
)
def test_error_rates_count_jiwers_edits(metric, process):
    corpora = [awkward_corpus(0, 500, most_references=1)]
    corpora += [long_corpus(0, [*AROUND_BLOCKS, 1000], vocabulary) for vocabulary in (2, 200)]
    for hypotheses, lists in corpora:
        references = [text for [text] in lists]
        for ours, theirs in [(hypotheses, references), (references, hypotheses)]:
            counts = metric.measure(ours, theirs, {})["counts"]._columns["values"].tolist()
            for row, hypothesis, reference in zip(counts, ours, theirs, strict=True):
                peer = process([reference], [hypothesis])
                kept = peer.substitutions + peer.deletions
                assert row == [kept + peer.insertions, kept + peer.hits], (hypothesis, reference)
            assert metric(ours, theirs)[metric.name] == getattr(process(theirs, ours), metric.name)


def test_error_rates_take_the_closest_reference_and_the_longer_of_two():
    for references in (["a b", "a b c d", "x y z"], ["x y z", "a b c d", "a b"]):
        assert Wer()(["a b c"], [references]).details["wer"] == {"edits": 1, "reference_length": 4}


@pytest.mark.parametrize("metric", [Wer(), Cer()])
def test_an_error_rate_without_reference_words_is_undefined(metric):
    result = metric(["oh well"], [" "])
    assert math.isnan(result[metric.name])
    assert result.notes == [f"{metric.name}: undefined, because all references are empty."]


def test_answers_score_as_in_squad():
    from torchmetrics.functional.text.squad import _compute_exact_match_score, _compute_f1_score

    hypotheses, references = awkward_corpus(0, 600)  # The peer computes in float32.
    for metric, compute in [
        (ExactMatch(normalized=True), _compute_exact_match_score),
        (TokenF1(), _compute_f1_score),
    ]:
        expected = [
            max(compute(h, r).item() for r in each) for h, each in zip(hypotheses, references, strict=True)
        ]
        assert metric(hypotheses, references).per_sample()[metric.name] == pytest.approx(expected, abs=1e-6)
        assert metric(hypotheses, references)[metric.name] == pytest.approx(sum(expected) / 600, abs=1e-6)


def test_without_normalising_every_character_counts():
    outputs, references = ["Nile", "nile", "Nile ", "Nile\0", "b"], ["Nile"] * 4 + [["a", "b"]]
    assert ExactMatch()(outputs, references).per_sample()["exact_match"].tolist() == [1, 0, 0, 0, 1]
    assert TokenF1(normalized=False)(["The Nile."], ["The Nile"])["token_f1"] == 2 * 1 / (2 + 2)

"""BLEU, chrF and TER against sacreBLEU, on text made to be awkward."""

import random

import pytest
import sacrebleu

from samescore import InputError
from samescore.metrics import Bleu, Chrf, Ter
from samescore.metrics._text.tokenizers import bleu_tokenizer
from tests.metrics.text.corpora import PIECES, awkward_corpus, long_corpus
from tests.metrics.text.oracles import assert_agrees_with_sacrebleu, peer_of

METRICS = [
    *(Bleu(tokenizer=name) for name in ["13a", "intl", "zh", "char", "none"]),
    Bleu(lowercase=True, max_ngram_order=1),
    Bleu(max_ngram_order=9, effective_order=True),
    Bleu(smooth_method="none"),
    Bleu(smooth_method="floor"),
    Bleu(smooth_method="floor", smooth_value=0.03),
    Bleu(smooth_method="add-k"),
    Bleu(smooth_method="add-k", smooth_value=2.5),
    Chrf(),
    Chrf(word_order=2),
    Chrf(word_order=1, char_order=3, beta=1, lowercase=True),
    Chrf(word_order=3, char_order=0),
    Chrf(whitespace=True, beta=3),
    Chrf(eps_smoothing=True, word_order=2),
    Ter(),
    Ter(case_sensitive=True, no_punct=True),
    Ter(normalized=True),
    Ter(normalized=True, asian_support=True),
    Ter(normalized=True, no_punct=True, asian_support=True),
]


@pytest.mark.parametrize(("seed", "metric"), list(enumerate(METRICS)))
def test_statistics_and_scores_are_sacrebleus(seed, metric):
    assert_agrees_with_sacrebleu(metric, *awkward_corpus(seed, 80 if metric.name == "ter" else 300))


@pytest.mark.parametrize(("seed", "metric"), list(enumerate(METRICS)))
def test_sentence_scores_are_sacrebleus(seed, metric):
    hypotheses, references = awkward_corpus(100 + seed, 30 if metric.name == "ter" else 100)
    peer = peer_of(metric)
    peer.effective_order = True
    expected = [peer.sentence_score(*sample).score for sample in zip(hypotheses, references, strict=True)]
    assert metric(hypotheses, references).per_sample()[metric.name] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("metric", [Bleu(), Bleu(smooth_method="add-k"), Bleu(smooth_method="floor")])
def test_a_corpus_of_one_short_sample_scores_as_in_sacrebleu(metric):
    for hypothesis, references in zip(*awkward_corpus(7, 60), strict=True):
        assert_agrees_with_sacrebleu(metric, [hypothesis], [references])


@pytest.mark.parametrize("metric", [Bleu(), Chrf(word_order=2)])
@pytest.mark.parametrize("vocabulary", [1, 3, 2000])
def test_documents_are_counted_like_sentences(metric, vocabulary):
    assert_agrees_with_sacrebleu(metric, *long_corpus(0, [1, 3000, 2, 300], vocabulary))


@pytest.mark.parametrize(
    ("vocabulary", "lengths"), [(2, [8, 16, 30]), (6, [12, 25, 40]), (300, [30, 60, 90])]
)
def test_ter_follows_sacrebleu_to_the_limits_of_its_search(vocabulary, lengths):
    assert_agrees_with_sacrebleu(Ter(), *long_corpus(vocabulary, lengths, vocabulary))


def test_ter_follows_sacrebleu_where_the_best_path_leaves_its_band():
    rng = random.Random(0)
    words = [f"w{number}" for number in range(330)]
    pairs = [(words[:70], words[gap : gap + 70]) for gap in (24, 25, 26, 50, 51)]
    for few, many in [(1, 49), (1, 51), (2, 100), (2, 101), (3, 149), (3, 330), (7, 60), (49, 1), (110, 3)]:
        pairs += [(rng.sample(words[: max(few, many)], few), words[:many]) for _ in range(3)]
    assert_agrees_with_sacrebleu(Ter(), [" ".join(h) for h, _ in pairs], [[" ".join(r)] for _, r in pairs])


@pytest.mark.slow
@pytest.mark.parametrize("vocabulary", [2, 5, 30, 500])
def test_ter_follows_sacrebleu_on_many_scrambled_segments(vocabulary):
    assert_agrees_with_sacrebleu(Ter(), *long_corpus(1, range(1, 70, 7), vocabulary))


def test_ter_without_reference_words_is_100_or_0_as_in_sacrebleu():
    assert_agrees_with_sacrebleu(Ter(), ["oh well", ""], [[""], [" "]])
    assert_agrees_with_sacrebleu(Ter(), [""], [[""]])


@pytest.mark.parametrize(
    ("language", "tokenizer"),
    [
        ("zh", "zh"),
        ("zh-TW", "zh"),
        ("zho_Hans", "zh"),
        ("ja", "ja-mecab"),
        ("ko", "ko-mecab"),
        ("de", "13a"),
    ],
)
def test_language_picks_the_customary_tokenizer(language, tokenizer):
    texts = ["小猫在窗边睡觉。ねこがねる 고양이가 잔다"], ["小猫在门边睡觉。ねこもねる 고양이는 잔다"]
    assert Bleu(language=language)(*texts).to_json() == Bleu(tokenizer=tokenizer)(*texts).to_json()
    assert "|tok:char|" in Bleu(language=language, tokenizer="char")(*texts).signatures["bleu"]


@pytest.mark.parametrize("language", ["ja", "ko"])
def test_mecab_scores_are_sacrebleus(language):
    pieces = [piece for piece in PIECES if piece != "\ud800"]  # MeCab takes only valid UTF-8.
    assert_agrees_with_sacrebleu(Bleu(language=language, lowercase=True), *awkward_corpus(0, 100, pieces))


def test_sentencepiece_scores_are_sacrebleus(tmp_path, monkeypatch, request):
    import sentencepiece
    from sacrebleu.tokenizers import tokenizer_spm

    hypotheses, references = awkward_corpus(0, 200, [piece for piece in PIECES if piece.isprintable()])
    (tmp_path / "models").mkdir()
    with (tmp_path / "models" / "flores200sacrebleuspm").open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(hypotheses),
            model_writer=model,
            vocab_size=150,
            minloglevel=2,
            num_threads=1,
        )
    monkeypatch.setattr(tokenizer_spm, "SACREBLEU_DIR", str(tmp_path))
    monkeypatch.setattr(tokenizer_spm, "download_file", lambda *_: pytest.fail("the model is in place"))
    request.addfinalizer(bleu_tokenizer.cache_clear)
    assert_agrees_with_sacrebleu(Bleu(tokenizer="flores200"), hypotheses, references)


def test_bleu_details_are_sacrebleus():
    hypotheses, references = awkward_corpus(0, 50, most_references=1)
    expected = sacrebleu.corpus_bleu(hypotheses, [[each[0] for each in references]])
    assert Bleu()(hypotheses, references).details["bleu"] == {
        "matches": expected.counts,
        "totals": expected.totals,
        "precisions": pytest.approx(expected.precisions),
        "brevity_penalty": expected.bp,
        "length": expected.sys_len,
        "reference_length": expected.ref_len,
    }


@pytest.mark.parametrize("pair", ["zh-en", "en-zh", "ja_zh", "eng-jpn"])
def test_a_language_pair_is_refused_where_its_sides_have_different_tokenizers(pair):
    with pytest.raises(InputError, match=f"as in language={pair[-(len(pair) // 2) :]}"):
        Bleu(language=pair)

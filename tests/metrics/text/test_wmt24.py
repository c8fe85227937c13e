"""Every WMT24 system, against recorded figures and against the reference packages themselves."""

import json

import jiwer
import pytest

from samescore.metrics import Bleu, Cer, Chrf, Rouge, Ter, Wer
from samescore.metrics._text.references import References
from tests.metrics.text.corpora import WMT_SYSTEMS, wmt_lines
from tests.metrics.text.oracles import assert_agrees_with_rouge_score, assert_agrees_with_sacrebleu

pytestmark = pytest.mark.slow

TOKENIZERS = {"en-zh": "zh", "en-ja": "char"}


@pytest.fixture(scope="module")
def figures(data):
    return json.loads((data / "reference-figures.json").read_text())["wmt24"]


def read(data, pair, system):
    """A system's outputs, and all the references of each."""
    names = ["refA", "refB"] if pair == "en-de" else ["refA"]
    references = zip(*(wmt_lines(data, pair, name) for name in names), strict=True)
    return wmt_lines(data, pair, f"systems/{system}"), list(references)


def test_no_system_is_left_out(data):
    files = (data / "wmt24").glob("*/systems/*.txt")
    assert sorted((file.parents[1].name, file.stem) for file in files) == sorted(WMT_SYSTEMS)


@pytest.mark.parametrize(("pair", "system"), WMT_SYSTEMS)
def test_scores_are_the_recorded_ones(data, figures, pair, system):
    hypotheses, both = read(data, pair, system)
    first, recorded = [each[0] for each in both], figures[pair][system]
    metrics = {
        "BLEU": Bleu(tokenizer=TOKENIZERS.get(pair)),
        "BLEU_13a_wrong_tokenizer": Bleu(),
        "BLEU_refA+refB": Bleu(),
        "chrF": Chrf(),
        "chrF++": Chrf(word_order=2),
        "chrF_refA+refB": Chrf(),
        "TER": Ter(),
    }
    for name in sorted(metrics.keys() & recorded.keys()):
        key, expected = metrics[name].name, recorded[name]
        result = metrics[name](hypotheses, both if "refB" in name else first)
        assert result[key] == pytest.approx(expected["score"], abs=1e-9)
        assert result.signatures[key] == f"{key}|{expected['signature']}".replace(
            "version:2.6.0", "version:1"
        )
        if key == "bleu":
            ours = [
                result.details[key][field] for field in ("matches", "totals", "length", "reference_length")
            ]
            assert ours == [expected[field] for field in ("counts", "totals", "sys_len", "ref_len")]
            assert any("not cut into words" in note for note in result.notes) == ("wrong" in name)
        empty = [int(note.split()[1]) for note in result.notes if "empty" in note]
        assert sum(empty) == recorded["empty_outputs"]


@pytest.mark.parametrize(("pair", "advice"), [("en-zh", "tokenizer=zh."), ("en-ja", "tokenizer=ja-mecab")])
def test_the_tokenizer_that_reverses_the_ranking_gets_a_note(data, pair, advice):
    references = References(wmt_lines(data, pair, "refA"))
    outputs = [wmt_lines(data, pair, f"systems/{system}") for each, system in WMT_SYSTEMS if each == pair]
    right, wrong = (
        [Bleu(tokenizer=name)(o, references) for o in outputs] for name in (TOKENIZERS[pair], "13a")
    )
    ranked = sorted(range(3), key=lambda system: right[system]["bleu"])
    assert sorted(range(3), key=lambda system: wrong[system]["bleu"]) == ranked[::-1]
    assert all(advice in result.notes[0] for result in wrong)


@pytest.mark.parametrize(("pair", "system"), WMT_SYSTEMS)
def test_every_segment_has_sacrebleus_statistics(data, pair, system):
    hypotheses, references = read(data, pair, system)
    # chrF++ holds all of chrF's statistics.
    for metric in [Bleu(tokenizer=TOKENIZERS.get(pair)), Chrf(word_order=2)]:
        assert_agrees_with_sacrebleu(metric, hypotheses, references)
    assert_agrees_with_sacrebleu(Ter(), hypotheses[::40], references[::40])


@pytest.mark.parametrize("pair", ["en-zh", "en-ja"])
def test_options_for_chinese_and_japanese_give_sacrebleus_statistics(data, pair):
    hypotheses, references = read(data, pair, "GPT-4")
    assert_agrees_with_sacrebleu(Bleu(language=pair[-2:]), hypotheses, references)
    assert_agrees_with_sacrebleu(Bleu(tokenizer="intl"), hypotheses, references)
    assert_agrees_with_sacrebleu(
        Ter(normalized=True, asian_support=True), hypotheses[::100], references[::100]
    )


@pytest.mark.parametrize(("pair", "system"), [("cs-uk", "Phi-3-Medium"), ("en-de", "Occiglot")])
def test_error_rates_are_jiwers(data, pair, system):
    hypotheses, references = wmt_lines(data, pair, f"systems/{system}"), wmt_lines(data, pair, "refA")
    assert Wer()(hypotheses, references)["wer"] == jiwer.wer(references, hypotheses)
    assert Cer()(hypotheses, references)["cer"] == jiwer.cer(references, hypotheses)


def test_rouge_is_rouge_scores_on_english(data):
    def is_english(text):
        return all(character.isascii() or not character.isalnum() for character in text)

    lines = [line.replace(". ", ".\n") for line in wmt_lines(data, "en-de", "source") if is_english(line)]
    assert len(lines) > 950
    metric = Rouge(types=["rouge1", "rouge2", "rougeL", "rougeLsum"])
    assert_agrees_with_rouge_score(metric, lines[1:], [[line] for line in lines[:-1]])

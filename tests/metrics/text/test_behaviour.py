"""What users of other tools ran into, and what every text metric promises about its inputs."""

import math
import random

import numpy as np
import pytest

from samescore._errors import InputError, RowError
from samescore.metrics import Bleu, Cer, Chrf, ExactMatch, Rouge, Ter, TokenF1, Wer
from samescore.metrics._text.references import LONGEST_SEGMENT, References
from samescore.metrics._text.rouge import LONGEST_SUMMARY
from samescore.metrics._text.tokens import Tokenizer
from tests.metrics.text.corpora import awkward_corpus

H = ["the red kite flew over the hill", "we ate soup at noon today"]
R = ["the red kite flew above the hill", "we ate soup at noon today"]
ROUGE = Rouge(types=["rouge1", "rouge2", "rougeL", "rougeLsum"])
METRICS = [Bleu(), Chrf(word_order=2), Ter(), ROUGE, Wer(), Cer(), ExactMatch(), TokenF1()]

every_metric = pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)


def translation_scores(hypotheses, references):
    return [metric(hypotheses, references)[metric.name] for metric in (Bleu(), Chrf(), Ter())]


@pytest.mark.parametrize("space", [" ", "\r", "\u2028", "\x85"])
@pytest.mark.parametrize("end", ["", "\r"])
def test_a_line_break_inside_a_segment_is_a_space(space, end):
    hypotheses = [text.replace("kite ", f"kite{space}") + end for text in H]
    expected = [73.23852725998857, 83.87768426848692, 7.6923076923076925]
    assert translation_scores(hypotheses, R) == pytest.approx(expected, abs=1e-12)


def test_an_empty_output_is_a_sample():
    assert translation_scores(["", H[1]], R) == pytest.approx([31.1403, 48.1569, 53.8462], abs=5e-5)


def test_an_empty_reference_is_a_reference():
    assert translation_scores([*H, "oh well"], [*R, ""]) == pytest.approx(
        [69.1442, 83.8777, 23.0769], abs=5e-5
    )


def test_chinese_under_13a_scores_zero_and_gets_a_note():
    texts = ["小猫在窗边睡觉"], ["小猫在门边睡觉"]
    right, wrong = Bleu(tokenizer="zh")(*texts), Bleu()(*texts)
    assert (right["bleu"], right.notes) == (pytest.approx(41.11336169005196, abs=1e-12), [])
    assert wrong["bleu"] == 0
    assert wrong.notes == [
        "bleu: references in Chinese were not cut into words, so the score misleads. Use tokenizer=zh."
    ]


@pytest.mark.parametrize(
    ("metric", "advice"), [(Bleu(), "ja-mecab"), (Ter(), "asian_support"), (Wer(), "cer")]
)
def test_uncut_japanese_gets_a_note_but_segmented_text_and_a_quoted_name_do_not(metric, advice):
    [note] = metric(["ねこが窓辺で寝ている"], ["ねこが窓辺で眠っている"]).notes
    assert "Japanese" in note
    assert advice in note
    for text in ["ねこ が 窓辺 で 寝 て いる", "she moved to 東京都 last year"]:
        assert metric([text], [text]).notes == []


def test_bleu_explains_a_zero_that_comes_from_short_outputs():
    assert Bleu()(["a b c"], ["a b c"]).notes == [
        "bleu: is 0, because no output has 4 tokens. Use effective_order=True."
    ]
    assert Bleu(effective_order=True)(["a b c"], ["a b c"])["bleu"] == pytest.approx(100)


@every_metric
def test_empty_outputs_are_counted_in_one_note(metric):
    [note] = metric(["", " \t", *H], R * 2).notes
    assert note.endswith(": 2 of 4 outputs are empty, and scored like any other.")
    [note] = metric(["", H[1]], R, weight=[1, 3]).notes
    assert "25.0% of the weight" in note


@every_metric
def test_a_whole_weight_is_a_repeat(metric):
    assert dict(metric(H, R, weight=[2, 1])) == dict(metric([H[0], *H], [R[0], *R]))
    assert all(map(math.isnan, metric(H, R, weight=[0, 0]).values()))


def test_the_signature_counts_the_references():
    def references_in(target, **options):
        return Chrf()(H, target, **options).signatures["chrf"].split("|")[1]

    assert references_in(R) == "nrefs:1"
    assert references_in([R, R], weight=[0.1, 0.7]) == "nrefs:2"
    assert references_in([[R[0]], [*R, R[0]]]) == "nrefs:var"


def test_options_that_sacrebleu_leaves_out_of_its_signature_are_in_ours():
    bleu = Bleu(max_ngram_order=2, smooth_method="floor", smooth_value=0.001)
    assert "|smooth:floor[0.001]|order:2|" in bleu(H, R).signatures["bleu"]
    assert "|beta:3|" in Chrf(beta=3)(H, R).signatures["chrf"]


@every_metric
def test_a_samples_score_does_not_depend_on_its_batch(metric):
    hypotheses, references = awkward_corpus(0, 2500)
    whole = metric(hypotheses, references).per_sample()
    order = random.Random(0).sample(range(2500), 2500)
    for rows in [order, order[:7], *([row] for row in order[:40])]:
        part = metric([hypotheses[row] for row in rows], [references[row] for row in rows]).per_sample()
        for key in metric._keys():
            np.testing.assert_array_equal(part[key], whole[key][rows])


@every_metric
def test_targets_may_come_in_any_container(metric):
    expected = metric(H, R)
    columns = [tuple(R), np.array(R), np.array(R, object), np.array(R)[:, None], References(R)]
    for target in [*columns, [[R[0]], R[1]], [(None, R[0]), np.array(R[1:])]]:
        assert metric(np.array(H), target) == expected


@every_metric
def test_prepared_references_are_tokenised_once(metric, monkeypatch):
    hypotheses, lists = awkward_corpus(0, 1500)
    expected = metric(hypotheses[::-1], lists), metric(hypotheses[:900], lists[100:1000])
    references = References(lists)
    metric(hypotheses, references), metric(hypotheses[100:1000], references[100:1000])

    cut, tokenize = [], Tokenizer.__call__
    monkeypatch.setattr(Tokenizer, "__call__", lambda self, texts: cut.extend(texts) or tokenize(self, texts))
    assert (metric(hypotheses[::-1], references), metric(hypotheses[:900], references[100:1000])) == expected
    if metric is not ROUGE:  # ROUGE-Lsum cuts both sides again, to find their lines.
        assert set(cut) <= set(hypotheses)


def test_prepared_references_read_like_the_list_they_came_from():
    lists = [["a", "b"], ["c"], ["d"], ["e", "f", "g"]]
    references = References(lists)
    assert list(references) == lists
    assert (references[-1], list(references[2:]), references[::-2]) == (lists[-1], lists[2:], lists[::-2])
    assert (len(references[3:1]), list(References(R))) == (0, R)
    mask = [True, False, False, True]
    assert Chrf()(list("acdx"), references, mask=mask) == Chrf()(list("acdx"), lists, mask=mask)


@pytest.mark.parametrize(
    ("prediction", "target", "message"),
    [
        (["a", None], R, r"prediction\[1\] is None, but a string is needed"),
        (["a", math.nan], R, r"prediction\[1\] is nan"),
        ([["a", "b"], ["c"]], R, r"prediction\[0\] is \['a', 'b'\].* Decode"),
        (np.array([[4, 5], [6, 7]]), R, r"prediction\[0\] is array"),
        (H, ["a", b"b"], r"target\[1\] is b'b', but a string or a list of strings"),
        (H, ["a", ["b", 3]], r"target\[1\] is \['b', 3\]"),
        (H, ["a", []], r"target\[1\] has no reference"),
        (H, [[None], "a"], r"target\[0\] has no reference"),
        (H, [R], "2 rows, but target has 1"),
        (H, None, "needs the target"),
        (H[0], R[0], "one entry per sample"),
    ],
)
def test_what_is_not_text_is_refused_by_row(prediction, target, message):
    with pytest.raises(InputError, match=message):
        Bleu()(prediction, target)


@every_metric
def test_a_segment_past_the_limit_is_refused_before_any_work(metric, monkeypatch):
    monkeypatch.setattr(Tokenizer, "__call__", lambda *_: pytest.fail("work began"))
    fine, long = ["a"] * 2000, "a" * (LONGEST_SEGMENT + 1)
    with pytest.raises(RowError, match=r"prediction\[2000\] has 1,000,001 characters.* 1,000,000"):
        metric([*fine, long], [*fine, "a"])
    with pytest.raises(RowError, match=r"target\[2001\] has 1,000,001"):
        metric([*fine, "a", "a"], [*fine, R, ["a", long]], mask=[False] + [True] * 2001)


def test_a_segment_at_the_limit_is_scored():
    words = [f"{number:07}" for number in range(LONGEST_SEGMENT // 8)]
    reference = " ".join(words) + " "
    words[500:503] = words[502], words[500], words[501]
    texts = [" ".join(words) + " "], [reference]
    assert len(reference) == LONGEST_SEGMENT
    assert Ter()(*texts).details["ter"] == {"edits": 1, "reference_length": 125_000}
    # The moved word breaks three pairs.
    assert Bleu()(*texts).details["bleu"]["matches"][:2] == [125_000, 124_999 - 3]


def test_rouge_lsum_refuses_a_summary_past_its_own_limit():
    fine = ["a"] * 2000
    with pytest.raises(RowError, match=r"target\[2000\] has 50,001 tokens"):
        ROUGE([*fine, "a"], [*fine, "a " * (LONGEST_SUMMARY + 1)])


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        (Bleu, {"tokenizer": "13b"}, "must be '13a' or 'intl'"),
        (Bleu, {"max_ngram_order": 0}, "between 1 and 32"),
        (Bleu, {"smooth_value": 0.5}, "needs smooth_method=floor"),
        (Bleu, {"smooth_method": "floor", "smooth_value": -1}, "between 0 and"),
        (Chrf, {"word_order": -1}, "between 0 and 32"),
        (Chrf, {"char_order": 0}, "both 0"),
        (Rouge, {"types": []}, "types is empty"),
        (Rouge, {"types": ["rougeW"]}, "'rougeLsum'"),
        (Ter, {"normalized": "yes"}, "True or False"),
    ],
)
def test_a_bad_option_is_refused_when_the_metric_is_made(metric, options, message):
    with pytest.raises(InputError, match=message):
        metric(**options)

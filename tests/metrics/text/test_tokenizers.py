import itertools
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
import sacrebleu
from sacrebleu.tokenizers import tokenizer_spm
from sacrebleu.tokenizers.tokenizer_ter import TercomTokenizer

from samescore.metrics._text.tokenizers import WORDS, bleu_tokenizer, rouge_tokenizer, ter_tokenizer
from samescore.metrics._text.tokens import number
from tests.metrics.text.corpora import awkward_corpus

BUILT_IN = ["13a", "intl", "zh", "char", "none"]
AWKWARD = awkward_corpus(seed=0, size=1500)[0]
# Each of these characters has a rule that looks at its neighbours.
SHORT = ["".join(text) for size in range(6) for text in itertools.product("a1.-$ ", repeat=size)]


def assert_cuts_like(tokenizer, expected, texts):
    for text, cut in zip(texts, tokenizer(texts).spaced(), strict=True):
        assert cut.split() == expected(text).split(), text


def in_context(codes):
    """Each character between letters, before a point and after one, a thousand to a segment."""
    parts = [f"a{chr(code)}a {chr(code)}.1 1.{chr(code)} " for code in codes]
    return ["".join(parts[start : start + 1000]) for start in range(0, len(parts), 1000)]


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("name", BUILT_IN)
def test_bleu_tokenizers_cut_as_sacrebleu_does(name, lowercase):
    peer = sacrebleu.BLEU(tokenize=name, lowercase=lowercase)
    assert_cuts_like(bleu_tokenizer(name, lowercase)[0], peer._preprocess_segment, AWKWARD + SHORT)


@pytest.mark.parametrize("options", list(itertools.product([False, True], repeat=4)), ids=str)
def test_the_ter_tokenizer_cuts_as_sacrebleu_does(options):
    peer = TercomTokenizer(*options)
    assert_cuts_like(ter_tokenizer(*options, passes=1), lambda text: peer(text.rstrip()), AWKWARD)
    assert_cuts_like(ter_tokenizer(*options, passes=2), lambda text: peer(peer(text.rstrip())), AWKWARD)


@pytest.mark.slow
def test_every_character_has_the_role_that_sacrebleu_gives_it():
    texts = in_context([*range(0x20100), *range(0x2F7F0, 0x2F810), *range(0xE0000, 0xE0200), sys.maxunicode])
    for name in ["13a", "intl", "zh"]:
        assert_cuts_like(bleu_tokenizer(name, False)[0], sacrebleu.BLEU(tokenize=name).tokenizer, texts)
    for options in [(True, False, True, True), (False, True, True, True)]:
        assert_cuts_like(ter_tokenizer(*options, passes=1), TercomTokenizer(*options), texts)


def test_the_table_lowercases_as_python_does():
    cased = [chr(code) for code in range(0x20000) if chr(code).lower() != chr(code)]
    lowercase = replace(WORDS, lowercase=True)
    assert_cuts_like(lowercase, str.lower, [f"A{letter}" for letter in cased if letter not in "İΣ"])
    assert_cuts_like(lowercase, str.lower, ["İSTANBUL", "ΟΔΟΣ ΣΟΦΙΑΣ"])


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don’t stop—it's 3.5 km ❤\ufe0f", "don t stop it s 3 5 km"),
        ("Größe, café, cafe\u0301", "größe café cafe\u0301"),
        ("हिन्दी भाषा।", "हिन्दी भाषा"),
        ("مرحبا، بالعالم ٣", "مرحبا بالعالم ٣"),
        ("고양이가 잔다.", "고양이가 잔다"),
        ("小猫和GPT4。", "小 猫 和 gpt4"),
        ("コーヒーを飲む", "コ ー ヒ ー を 飲 む"),
        ("ไก่ดี", "ไ ก่ ดี"),
    ],
)
def test_rouge_finds_tokens_in_every_script(text, tokens):
    assert rouge_tokenizer("unicode", False)([text]).spaced() == [f"{tokens} "]


def test_tokens_whose_hashes_collide_stay_apart():
    texts = ["ab ba abc a ab"], ["ba abd abc b a"]
    ours, theirs = (tokens._replace(hashes=np.zeros_like(tokens.hashes)) for tokens in map(WORDS, texts))
    left, right = number(ours, theirs, np.array([0, 1]))
    assert (left.items.tolist(), right.items.tolist()) == ([1, 2, 3, 4, 1], [2, 0, 3, 0, 4])


@pytest.mark.parametrize(("name", "extra"), [("ko-mecab", "ko"), ("flores200", "spm")])
def test_a_missing_package_is_named_with_its_extra(name, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, "sacrebleu", None)
    with pytest.raises(ValueError, match=re.escape(f"pip install '.[{extra}]'")):
        bleu_tokenizer.__wrapped__(name, False)


def test_a_sentencepiece_model_that_cannot_be_fetched_is_an_input_error(tmp_path, monkeypatch):
    def offline(*_):
        raise OSError("no route")

    monkeypatch.setattr(tokenizer_spm, "SACREBLEU_DIR", str(tmp_path))
    monkeypatch.setattr(tokenizer_spm, "download_file", offline)
    with pytest.raises(ValueError, match="model of the flores101 tokenizer: no route"):
        bleu_tokenizer.__wrapped__("flores101", False)

"""The tokenizers of the field, each as the roles that it gives to characters."""

import functools
import re
import string
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from samescore._errors import InputError, install
from samescore.metrics._text.tokens import Role, Tokenizer

BleuTokenizer = Literal[
    "13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab", "flores101", "flores200", "spBLEU-1K"
]
RougeTokenizer = Literal["unicode", "ascii"]

_SYMBOLS = "".join(sorted(set(string.punctuation) - set("'-.,")))
_MTEVAL_ROLES = {
    **dict.fromkeys(_SYMBOLS, Role.ALONE),
    **dict.fromkeys(string.digits, Role.DIGIT),
    **dict.fromkeys(".,", Role.POINT),
    "-": Role.DASH,
}
# The first range is not Chinese. sacreBLEU meant U+20000 to U+2A6D6, and published scores follow what it does.
_CHINESE = (
    "[\u2001-\u2a6d\u2e80-\u2fdf\u2ff0-\u303f\u3100-\u312f\u31a0-\u31ef\u3200-\u4db5\u4e00-\u9fbb"
    "\uf900-\ufa2d\ufa30-\ufa6a\ufa70-\ufad9\ufe10-\ufe1f\ufe30-\ufe4f\uff00-\uffef]"
)
_TERCOM_ASIAN_LETTERS = "\u2e80-\u2eff\u31c0-\u31ef\u3200-\u4dbf\u4e00-\u9fff\uf900-\ufaff\ufe30-\ufe4f"
_TERCOM_ASIAN_PUNCTUATION = "、。〈-】〔-〟・！＂（），．：；？｡-･"
_UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")


def _plain(character: str) -> Role:
    return Role.SPACE if character.isspace() else Role.LETTER


def _each(character: str) -> Role:
    return Role.SPACE if character.isspace() else Role.ALONE


def _mteval(character: str) -> Role:
    return _MTEVAL_ROLES.get(character) or _plain(character)


def _chinese(character: str) -> Role:
    return _each(character) if re.match(_CHINESE, character) else _mteval(character)


def _tercom_asian(character: str) -> Role:
    asian = re.match(f"[{_TERCOM_ASIAN_LETTERS}{_TERCOM_ASIAN_PUNCTUATION}]", character)
    return Role.ALONE if asian else _mteval(character)


def _international(character: str) -> Role:
    roles = {"N": Role.DIGIT, "P": Role.POINT, "S": Role.ALONE}
    return next((role for name, role in roles.items() if _has(name)(character)), _plain(character))


def _any_script(character: str) -> Role:
    if _has("M")(character):
        return Role.MARK
    if not _has("L", "Nd", "Nl")(character):
        return Role.SPACE
    return Role.ALONE if _has(*_UNSPACED_SCRIPTS)(character) or character == "ー" else Role.LETTER


@functools.cache
def _has(*properties: str) -> Callable[[str], object]:
    """A test for any of these Unicode properties.

    `unicodedata` knows no scripts, and lags years behind the `regex` package, which sacreBLEU uses.
    """
    import regex

    return regex.compile("|".join(rf"\p{{{name}}}" for name in properties)).match


def _unescape(text: str) -> str:
    return text.replace("&quot;", '"').replace("&amp;", "&").replace("&lt;", "<").replace("&gt;", ">")


def _without_markup(texts: Sequence[str]) -> Sequence[str]:
    whole = "".join(texts)
    if "\n" in whole or "<skipped>" in whole:
        texts = [text.rstrip().replace("<skipped>", "").replace("-\n", "") for text in texts]
    return [_unescape(text) if "&" in text else text for text in texts] if "&" in whole else texts


def _stripped(texts: Sequence[str]) -> list[str]:
    return [text.strip() for text in texts]


def _right_stripped(texts: Sequence[str]) -> list[str]:
    return [text.rstrip() for text in texts]


def _single_spaced(texts: Sequence[str]) -> list[str]:
    # The space is the only whitespace that counts as printable.
    return [text if text.isprintable() else re.sub(r"\s\s+", " ", text).strip() for text in texts]


def squad_normalized(texts: Sequence[str]) -> list[str]:
    """Answers as SQuAD compares them: in lower case, without ASCII punctuation or English articles."""
    punctuation = re.compile(f"[{re.escape(string.punctuation)}]")
    articles = re.compile(r"\b(?:an?|the)\b")
    return [" ".join(articles.sub(" ", punctuation.sub("", text.lower())).split()) for text in texts]


WORDS = Tokenizer(_plain)
EVERY_CHARACTER = Tokenizer(lambda character: Role.LETTER)
CHRF_WORDS = Tokenizer(lambda character: Role.EDGE if character in string.punctuation else _plain(character))
JIWER_WORDS = Tokenizer(lambda character: Role.SPACE if character == " " else Role.LETTER, _single_spaced)
JIWER_CHARACTERS = replace(EVERY_CHARACTER, rewrite=_stripped)
SQUAD_WORDS = Tokenizer(_plain, squad_normalized)

_BLEU = {
    "13a": Tokenizer(_mteval, _without_markup, markup=("&", "\n", "<skipped>")),
    "intl": Tokenizer(_international, _right_stripped, padded=False),
    "zh": Tokenizer(_chinese, _stripped, padded=False),
    "char": Tokenizer(_each),
    "none": WORDS,
}
_EXTRAS = {"ja-mecab": "ja", "ko-mecab": "ko"}

_ROUGE = {
    "unicode": Tokenizer(_any_script, lowercase=True),
    "ascii": Tokenizer(lambda c: Role.LETTER if c.isascii() and c.isalnum() else Role.SPACE, lowercase=True),
}


@functools.cache
def bleu_tokenizer(name: BleuTokenizer, lowercase: bool) -> tuple[Tokenizer, str]:
    """The tokenizer, and its name in a signature."""
    if name in _BLEU:
        return replace(_BLEU[name], lowercase=lowercase), name
    try:
        import sacrebleu

        cut = sacrebleu.BLEU(tokenize=name).tokenizer
    except (ImportError, RuntimeError) as error:
        extra = install(_EXTRAS.get(name, "spm"))
        raise InputError(
            f"The {name} tokenizer needs more packages. {extra} Or use tokenizer=char."
        ) from error
    except OSError as error:
        raise InputError(
            f"sacrebleu could not fetch or read the model of the {name} tokenizer: {error}"
        ) from error
    turn = threading.Lock()  # A MeCab tagger serves one thread at a time.

    def rewrite(texts: Sequence[str]) -> list[str]:
        with turn:
            return [cut(text.rstrip()) for text in texts]

    return Tokenizer(_plain, rewrite, lowercase), cut.signature()


@functools.cache
def rouge_tokenizer(name: RougeTokenizer, stem: bool) -> Tokenizer:
    """As in rouge-score, words of up to three letters are never stemmed."""
    if not stem:
        return _ROUGE[name]
    try:
        from nltk.stem.porter import PorterStemmer  # type: ignore[import-untyped]
    except ImportError as error:
        raise InputError(f"stem=True needs NLTK. {install('stem')}") from error
    porter = PorterStemmer()

    @functools.lru_cache(maxsize=2**16)
    def stemmed(word: str) -> str:
        return str(porter.stem(word)) if len(word) > 3 else word

    return Tokenizer(
        _plain, lambda texts: [" ".join(map(stemmed, text.split())) for text in _ROUGE[name](texts).spaced()]
    )


def ter_tokenizer(
    normalized: bool, no_punct: bool, asian: bool, case_sensitive: bool, passes: int
) -> Tokenizer:
    """Tercom's tokenizer, applied `passes` times."""
    rewrite = _Tercom(normalized, no_punct, asian, passes if normalized else 1)
    return Tokenizer(_plain, rewrite if normalized or no_punct else None, not case_sensitive)


@dataclass(frozen=True)
class _Tercom:
    normalized: bool
    no_punct: bool
    asian: bool
    passes: int

    def __call__(self, texts: Sequence[str]) -> Sequence[str]:
        possessive = re.compile(f"'s(?=[ \n{re.escape(_SYMBOLS)}]|$)")
        punctuation = re.compile(f'[.,?:;!"(){_TERCOM_ASIAN_PUNCTUATION if self.asian else ""}]')
        cut = Tokenizer(_tercom_asian if self.asian else _mteval)
        for _ in range(self.passes):
            if self.normalized:
                texts = [possessive.sub(" 's", _unescape(text.rstrip().replace("\n-", ""))) for text in texts]
                texts = cut(texts).spaced()
            if self.no_punct:
                texts = [punctuation.sub("", text) for text in texts]
        return texts

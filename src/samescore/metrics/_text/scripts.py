"""Spots Chinese and Japanese that a tokenizer left uncut, which makes whole clauses count as one word."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from samescore._arrays import kernel
from samescore.metrics._text.references import References
from samescore.metrics._text.tokens import Codes, Tokenizer, offsets

_KANA_START, _KANA_STOP, _HAN_STOP = 0x3040, 0x3100, 0xA000
_CHARACTERS_PER_TOKEN = 3  # Segmented text has under two.
_SHARE_OF_SAMPLES = 0.1


def uncut(references: References, tokenizer: Tokenizer) -> NDArray[np.bool_]:
    """Whether each sample's references are uncut Chinese, and whether uncut Japanese: shape (samples, 2)."""
    tokens = references.tokens(tokenizer)
    if not _has_asian(tokens.codes):
        return np.zeros((len(references), 2), np.bool_)
    codes = tokens.codes - np.uint32(_KANA_START)
    asian = codes < _HAN_STOP - _KANA_START
    bounds = tokens.bounds[references.groups]
    characters, kana = (
        np.diff(offsets(flags)[tokens.starts[bounds]]) for flags in (asian, codes < _KANA_STOP - _KANA_START)
    )
    too_long = characters >= _CHARACTERS_PER_TOKEN * np.maximum(np.diff(bounds), 1)
    return np.stack([too_long & (kana == 0), too_long & (kana > 0)], axis=1)


def uncut_language(total: Any) -> Literal["Chinese", "Japanese"] | None:
    """The language to warn about, from the total of `uncut`."""
    chinese, japanese = total.mean
    if chinese + japanese < _SHARE_OF_SAMPLES:
        return None
    return "Japanese" if japanese > chinese else "Chinese"


def uncut_note(language: str, remedy: str) -> str:
    return f"references in {language} were not cut into words, so the score misleads. Use {remedy}."


@kernel
def _has_asian(codes: Codes) -> bool:
    found = False
    for at in range(len(codes)):
        found |= (codes[at] >= _KANA_START) & (codes[at] < _HAN_STOP)
    return found

"""Token classification: a tag for each word, which is that of the word's first token."""

import numpy as np

from samescore._models.hf.encoders.windows import windows
from samescore._models.hf.hf_model import HFModel
from samescore._models.requests import ModelInput, ModelOutput


def word_tags(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    """Of several windows that hold a word, the one in which it is farthest from an edge decides."""
    assert model_input.texts is not None
    sentences, limit, labels = model_input.texts, hf_model.limit, hf_model.module.config.id2label
    ends = [np.cumsum([len(word) + 1 for word in words]) - 1 for words in sentences]
    tags = [["O"] * len(words) for words in sentences]
    margins = [[-1] * len(words) for words in sentences]
    texts = [" ".join(words) for words in sentences]
    for row, offsets, [logits] in windows(
        hf_model, [texts], ["logits"], size=limit, overlap=(limit or 0) // 4
    ):
        # A token that starts on a space belongs to the word after it.
        words, firsts = np.unique(np.searchsorted(ends[row], offsets[:, 0], side="right"), return_index=True)
        for word, token in zip(words.tolist(), firsts.tolist(), strict=True):
            margin = min(token, len(offsets) - 1 - token)
            if word < len(tags[row]) and margin > margins[row][word]:
                tags[row][word], margins[row][word] = labels[int(logits[token].argmax())], margin
    remark = "have a word for which the tokenizer gives no token, and which was tagged O"
    return ModelOutput(tags, {remark: [-1 in each for each in margins]})

"""Greedy matching of token embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from samescore._models.hf.encoders.encoder import Encoded, Encoder, Memory, open_encoder
from samescore._models.hf.hub import located, opening
from samescore.metrics._text.references import References
from samescore.scorers._base import Floats, Scored

_BATCHES_AT_ONCE = 8  # A vector for each token is too much to hold for a whole corpus.


@dataclass(frozen=True, eq=False)
class Matcher:
    encoder: Encoder
    memory: Memory = field(default_factory=Memory)

    def score(self, outputs: Sequence[str], references: References, prefix: str, size: int) -> Scored:
        """F1, precision and recall for each sample."""
        scores, cut = np.zeros((len(outputs), 3)), np.zeros(len(outputs), np.bool_)
        outputs, texts = (
            [prefix + bare if (bare := text.strip()) else "" for text in each]
            for each in (outputs, references.texts)
        )
        starts = references.groups.tolist()
        # Sorting by the references, which every system shares, lets the memory recognise them.
        order = sorted(range(len(outputs)), key=lambda row: -len(texts[starts[row]]))
        for start in range(0, len(order), _BATCHES_AT_ONCE * size):
            rows = order[start : start + _BATCHES_AT_ONCE * size]
            ours = self._encode([outputs[row] for row in rows], size)
            wanted = [text for row in rows for text in texts[starts[row] : starts[row + 1]]]
            theirs = self.memory.recall(self._encode, wanted, size)
            counts = references.counts[rows]
            firsts = np.cumsum(counts) - counts
            pairs = self._match(ours, theirs, np.repeat(np.arange(len(rows)), counts).tolist())
            scores[rows] = np.maximum.reduceat(pairs, firsts)
            cut[rows] = ours.cut | np.logical_or.reduceat(theirs.cut, firsts)
        return Scored(scores, cut)

    def _encode(self, texts: Sequence[str], size: int) -> Encoded:
        """A unit vector for each token, text after text."""
        tokens, cut = self.encoder.tokenize(texts)
        parts: dict[int, Tensor] = {}
        for batch in self.encoder.batches(tokens, size):
            states = torch.nn.functional.normalize(self.encoder.last_layer(batch), dim=2)
            parts.update({row: states[place, : len(tokens[row])] for place, row in enumerate(batch.rows)})
        return Encoded(torch.cat([parts[row] for row in range(len(texts))]), tokens, cut)

    def _match(self, ours: Encoded, theirs: Encoded, owners: list[int]) -> Floats:
        """F1, precision and recall for each of `theirs`, against the one of `ours` that owns it."""
        tokenizer = self.encoder.tokenizer
        outputs, references = (
            torch.split(each.vectors, [len(ids) for ids in each.tokens]) for each in (ours, theirs)
        )
        bare = tokenizer.num_special_tokens_to_add()
        filled = [at for at, row in enumerate(owners) if min(len(outputs[row]), len(references[at])) > bare]
        scores = np.zeros((len(owners), 3))
        if not filled:
            return scores
        best: list[Tensor] = []
        for at in filled:
            cosines = outputs[owners[at]] @ references[at].T
            best += cosines.amax(1), cosines.amax(0)
        # The tokens that open and close a text can be matched, but are not averaged over.
        ids = np.concatenate([each for at in filled for each in (ours.tokens[owners[at]], theirs.tokens[at])])
        counted = (ids != tokenizer.cls_token_id) & (ids != tokenizer.sep_token_id)
        starts = [0, *accumulate(map(len, best[:-1]))]
        sums = np.add.reduceat(torch.cat(best).cpu().numpy() * counted, starts, dtype=np.float64)
        precision, recall = (
            (sums / np.maximum(np.add.reduceat(counted, starts, dtype=np.int64), 1)).reshape(-1, 2).T
        )
        f1 = 2 * precision * recall / np.where(precision + recall == 0, np.inf, precision + recall)
        scores[filled] = np.stack([f1, precision, recall], 1)
        return scores


def open_matcher(model: str, layer: int | None, dtype: str, device: str) -> Matcher:
    with opening(model := located(model), device):
        return Matcher(open_encoder(model, dtype, device, layers=layer))

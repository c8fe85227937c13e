"""Generation on the fast path: one copy of the prompts' common prefix, and no work for rows that have finished."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from samescore._models.hf import attention
from samescore._models.hf.attention import Layer
from samescore._models.hf.hf_model import HFModel
from samescore._models.hf.prefill import tree_logits
from samescore._models.hf.prefix_tree import PrefixTree, common_length

#: Takes rows and their logits. Returns each row's next token, or None if the row has finished.
Choose = Callable[[Sequence[int], Tensor], list[int | None]]

#: A cache grows by this many tokens at a time.
_GROWTH = 64
#: A common prefix that is shorter is copied into each row.
_LEAST_PREFIX = 64


def decode(hf_model: HFModel, prompts: Sequence[list[int]], choose: Choose) -> None:
    """Calls `choose` once for each step, until all rows have finished."""
    tree = PrefixTree(prompts)
    ends, end_of_row = np.unique([path[-1] for path in tree.paths], return_inverse=True)
    record: defaultdict[torch.nn.Module, list[Tensor]] = defaultdict(list)
    with attention.plugged_in(hf_model.module):
        logits = torch.cat(list(tree_logits(hf_model, tree, ends, record)))[torch.from_numpy(end_of_row)]
        shared = common_length(min(prompts), max(prompts))
        # Attending to one copy of the prefix takes explicit scores, which half precision would round too coarsely.
        is_apart = len(prompts) > 1 and shared >= _LEAST_PREFIX and hf_model.module.dtype == torch.float32
        batch = _Batch(tree, shared if is_apart else 0, record)
        while True:
            chosen = dict(zip(batch.rows, choose(batch.rows, logits), strict=True))
            batch.keep([chosen[row] is not None for row in batch.rows])
            if not batch.rows:
                return
            logits = batch.step(hf_model, [chosen[row] for row in batch.rows])


class _LayerCache:
    """Keys and values, stacked. `prefix` is (2, key heads, S, D). `own` is (2, B, key heads, capacity, D), and every
    row's latest token is in column `filled - 1`."""

    def __init__(self, prefix: Tensor, own: Tensor) -> None:
        self.prefix, self.own, self.filled = prefix, own, own.shape[3]

    def append(self, key: Tensor, value: Tensor, needed: int) -> Tensor:
        """Adds one token to each row, and returns the last `needed` columns. Earlier ones may be dropped."""
        if self.filled == self.own.shape[3]:
            kept = self.own[:, :, :, self.filled - (needed - 1) :]
            self.own, self.filled = pad(kept, (0, 0, 0, _GROWTH)), needed - 1
        self.own[:, :, :, self.filled] = torch.stack([key, value])[:, :, :, 0]
        self.filled += 1
        return self.own[:, :, :, self.filled - needed : self.filled]


class _Batch:
    """The rows that are still generating, and their caches."""

    def __init__(self, tree: PrefixTree, shared: int, record: dict[torch.nn.Module, list[Tensor]]) -> None:
        self.rows = list(range(len(tree.paths)))
        self._shared = shared
        #: How many tokens each row has after the common prefix.
        self._lengths = np.array([len(path) - shared for path in tree.paths])
        # A shorter row is filled up on the left with its own first node, which the mask then hides.
        width = self._lengths.max()
        columns = np.stack(
            [
                np.concatenate([path[:1].repeat(width), path[shared:]])[len(path) - shared :]
                for path in tree.paths
            ]
        )
        self._caches = {}
        for module in list(record):
            states = torch.cat(record.pop(module), 2)
            own = states[:, :, torch.from_numpy(columns)].transpose(1, 2)
            self._caches[module] = _LayerCache(states[:, :, :shared].clone(), own.contiguous())
        self._masks: dict[tuple[int | None, torch.device], tuple[Tensor, int]] = {}

    def keep(self, flags: list[bool]) -> None:
        """The last rows move into the places of those that leave, so that no other row is copied."""
        count = sum(flags)
        if count == len(flags):
            return
        holes = [place for place in range(count) if not flags[place]]
        movers = [place for place in range(count, len(flags)) if flags[place]]
        order = np.arange(count)
        order[holes] = movers
        self.rows, self._lengths = [self.rows[place] for place in order], self._lengths[order]
        for cache in self._caches.values():
            cache.own[:, holes] = cache.own[:, movers]
            cache.own = cache.own[:, :count]

    def step(self, hf_model: HFModel, tokens: Sequence[int | None]) -> Tensor:
        """The logits that follow one more token in each row."""
        positions = torch.from_numpy(self._shared + self._lengths).to(hf_model.device)
        self._lengths = self._lengths + 1
        self._masks.clear()
        ids = torch.tensor(tokens, device=hf_model.device)
        return attention.forward(hf_model.module, self, ids[:, None], positions[:, None])[:, 0]

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        cache = self._caches[layer.module]
        if (kind := (layer.window, query.device)) not in self._masks:
            self._masks[kind] = self._mask(*kind)
        visible, shared = self._masks[kind]
        keys, values = cache.append(key, value, visible.shape[-1] - shared)
        query = query[:, :, :, 0]
        if layer.is_standard and not shared:
            fused = scaled_dot_product_attention(query, keys, values, visible[:, 0], scale=layer.scale)
            return fused[:, :, :, None]
        prefix_keys, prefix_values = cache.prefix[:, :, self._shared - shared :]
        scores = torch.cat([torch.einsum("bhgd,hsd->bhgs", query, prefix_keys), query @ keys.mT], -1)
        weights = layer.weights(scores[:, :, :, None], visible)[:, :, :, 0]
        from_prefix = torch.einsum("bhgs,hsd->bhgd", weights[..., :shared], prefix_values)
        return torch.add(from_prefix, weights[..., shared:] @ values)[:, :, :, None]

    def _mask(self, window: int | None, device: torch.device) -> tuple[Tensor, int]:
        """The mask over the end of the prefix and of the rows' own tokens, and how many of the prefix's it covers."""
        lengths = self._lengths[:, None]
        reach = window or self._shared + int(lengths.max())
        shared = min(self._shared, max(0, reach - int(lengths.min())))
        in_prefix = lengths + np.arange(shared)[::-1] < reach
        in_own = np.arange(min(reach, lengths.max()))[::-1] < lengths
        return torch.from_numpy(np.hstack([in_prefix, in_own])).to(device)[:, None, None, None], shared

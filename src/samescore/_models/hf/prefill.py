"""A prefix tree goes through the model in passes of a fixed number of tokens, with no padding."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from samescore._models.hf import attention
from samescore._models.hf.attention import Layer
from samescore._models.hf.hf_model import HFModel
from samescore._models.hf.output_head import logits_at
from samescore._models.hf.passes import sizes_for
from samescore._models.hf.prefix_tree import Nodes, PrefixTree

#: For each attention layer, keys and values stacked: (2, key heads, tokens, D).
Cache = dict[torch.nn.Module, Tensor]


def tree_logits(
    hf_model: HFModel,
    tree: PrefixTree,
    nodes: Nodes,
    record: defaultdict[torch.nn.Module, list[Tensor]] | None = None,
) -> Iterator[Tensor]:
    """The logits at these ascending nodes, in parts. `record` receives every node's keys and values, pass by pass."""
    size = sizes_for(hf_model.device).tokens
    ancestors: Cache = {}
    one_token = PrefixTree([tree.tokens[:1].tolist()])
    for start in range(0, len(tree), size):
        stop = min(start + size, len(tree))
        yield from logits_at(
            hf_model,
            _Pass(hf_model, tree, range(start, stop), ancestors, record).forward,
            lambda: _Pass(hf_model, one_token, range(1), {}, None).forward(),
            (1, stop - start),
            nodes[slice(*nodes.searchsorted([start, stop]))] - start,
        )


class _Pass:
    """Consecutive nodes. They attend in blocks, each to itself and to the ancestors of its first node, so the cost of
    attention grows with the length of a sequence and not with the size of the pass."""

    def __init__(
        self,
        hf_model: HFModel,
        tree: PrefixTree,
        span: range,
        ancestors: Cache,
        record: defaultdict[torch.nn.Module, list[Tensor]] | None,
    ) -> None:
        self._hf_model, self._tree, self._span = hf_model, tree, span
        self._ancestors, self._record = ancestors, record
        #: The nodes whose keys are at hand: those left by the previous pass, and this one's.
        self._nodes = np.concatenate([tree.ancestors(span.start), span])
        self._plans: dict[
            tuple[int | None, torch.device], tuple[list[tuple[slice, Tensor, Tensor]], Tensor]
        ] = {}

    def forward(self) -> Tensor:
        tokens, positions = (
            torch.from_numpy(each[None, self._span.start : self._span.stop]).to(self._hf_model.device)
            for each in (self._tree.tokens, self._tree.positions)
        )
        return attention.forward(self._hf_model.module, self, tokens, positions)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if (kind := (layer.window, query.device)) not in self._plans:
            self._plans[kind] = self._plan(*kind)
        blocks, still_needed = self._plans[kind]
        states = torch.cat([key, value])
        if self._record is not None:
            self._record[layer.module].append(states)
        if layer.module in self._ancestors:
            states = torch.cat([self._ancestors[layer.module], states], 2)
        self._ancestors[layer.module] = states.index_select(2, still_needed)
        outputs = []
        for queries, keys, visible in blocks:
            seen = states.index_select(2, keys)
            outputs.append(layer.attend(query[0, :, :, queries], seen[0], seen[1], visible))
        return torch.cat(outputs, 2)[None]

    def _plan(
        self, window: int | None, device: torch.device
    ) -> tuple[list[tuple[slice, Tensor, Tensor]], Tensor]:
        """Each block's queries, keys and mask; and the keys that the next pass needs."""
        tree, span, size = self._tree, self._span, sizes_for(self._hf_model.device).block

        def places(nodes: Nodes) -> Tensor:
            return torch.from_numpy(np.searchsorted(self._nodes, nodes)).to(device)

        blocks = []
        for offset in range(0, len(span), size):
            queries = np.array(span[offset : offset + size])
            keys = np.concatenate([tree.ancestors(queries[0]), queries])
            visible = tree.visible(queries, keys, window)
            seen = visible.any(0)
            mask = torch.from_numpy(np.ascontiguousarray(visible[:, seen])).to(device)
            blocks.append((slice(offset, offset + size), places(keys[seen]), mask))
        return blocks, places(tree.ancestors(span.stop))

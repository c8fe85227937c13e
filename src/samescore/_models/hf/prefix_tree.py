"""Token sequences merged into a prefix tree, so that a prefix which they share is computed once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Nodes = NDArray[np.int64]


class PrefixTree:
    """Each node is a token. Nodes are numbered depth first, so a node's descendants directly follow it.

    >>> tree = PrefixTree([[7, 8, 9], [7, 5], [7, 8]])
    >>> tree.tokens.tolist(), tree.positions.tolist(), [path.tolist() for path in tree.paths]
    ([7, 5, 8, 9], [0, 1, 1, 2], [[0, 2, 3], [0, 1], [0, 2]])
    >>> tree.ancestors(3).tolist(), tree.visible(np.array([1, 3]), np.arange(4)).astype(int).tolist()
    ([0, 2], [[1, 1, 0, 0], [1, 0, 1, 1]])
    """

    def __init__(self, sequences: Sequence[list[int]]) -> None:
        tokens: list[int] = []
        previous: list[int] = []
        path = np.zeros(0, np.int64)
        #: The nodes of each sequence.
        self.paths = [path] * len(sequences)
        order = sorted(range(len(sequences)), key=sequences.__getitem__)
        #: For each node, a sequence that has it.
        self._owners: list[int] = []
        for number in order:
            sequence, start = sequences[number], len(tokens)
            shared = common_length(previous, sequence)
            tokens += sequence[shared:]
            self._owners += [number] * (len(tokens) - start)
            path = self.paths[number] = np.concatenate([path[:shared], np.arange(start, len(tokens))])
            previous = sequence

        self.tokens = np.array(tokens, np.int64)
        #: Each node's position in its sequences.
        self.positions = np.zeros_like(self.tokens)
        self._last_descendant = np.zeros_like(self.tokens)
        for path in (self.paths[number] for number in order):
            self.positions[path] = np.arange(len(path))
            self._last_descendant[path] = path[-1]

    def __len__(self) -> int:
        return len(self.tokens)

    def ancestors(self, node: int) -> Nodes:
        """These are also the only earlier nodes that any later node attends to."""
        return (
            self.paths[self._owners[node]][: self.positions[node]] if node < len(self) else self.paths[0][:0]
        )

    def visible(self, queries: Nodes, keys: Nodes, window: int | None = None) -> NDArray[np.bool_]:
        """The attention mask, (Q, K): a node sees itself and its ancestors, within the sliding window if any."""
        sees = (keys <= queries[:, None]) & (queries[:, None] <= self._last_descendant[keys])
        return sees & (self.positions[queries, None] - self.positions[keys] < window) if window else sees


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the longest common prefix."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(first), len(second)))

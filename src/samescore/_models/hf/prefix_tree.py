"""Token sequences that start alike, merged so that what they share is computed once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

#: Attention is computed between all nodes, so a tree has no more than twice its depth and this many.
_SPARE_NODES = 256


@dataclass
class Tree:
    """Each node is a token that follows its parent, and comes after it in the lists.

    >>> tree = Tree()
    >>> tree.add(0, [7, 8, 9]), tree.add(1, [7, 5])
    (None, None)
    >>> tree.tokens, tree.depths, tree.paths, tree.visibility(4)[3].tolist()
    ([7, 8, 9, 5], [0, 1, 2, 1], {0: [0, 1, 2], 1: [0, 3]}, [True, False, False, True])
    """

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    #: The nodes of each sequence, by its number.
    paths: dict[int, list[int]] = field(default_factory=dict)
    _children: dict[tuple[int, int], int] = field(default_factory=dict)

    @property
    def is_chain(self) -> bool:
        return self.depths[-1] == len(self.depths) - 1

    def add(self, number: int, tokens: Sequence[int]) -> None:
        path = self.paths[number] = self.shared(tokens)
        for token in tokens[len(path) :]:
            self._children[path[-1] if path else -1, token] = len(self.tokens)
            self.depths.append(len(path))
            path.append(len(self.tokens))
            self.tokens.append(token)

    def shared(self, tokens: Sequence[int]) -> list[int]:
        """The nodes of the longest start that is there already."""
        path, node = [], -1
        for token in tokens:
            if (node := self._children.get((node, token), -1)) < 0:
                break
            path.append(node)
        return path

    def visibility(self, width: int) -> NDArray[np.bool_]:
        """(width, width): each node sees its ancestors and itself, and padding only itself."""
        sees = np.eye(width, dtype=np.bool_)
        for path in self.paths.values():
            sees[np.ix_(path, path)] = True
        return np.tril(sees)


def grow(sequences: Iterable[tuple[int, Sequence[int]]], *, branching: bool) -> list[Tree]:
    """Without `branching`, a sequence only joins one of which it is the start, as options of one token do."""
    trees: list[Tree] = []
    for number, tokens in sorted(sequences, key=lambda each: -len(each[1])):
        for tree in trees:
            shared = len(tree.shared(tokens))
            size = len(tree.tokens) + len(tokens) - shared
            if shared == len(tokens) or (branching and shared and size <= 2 * len(tokens) + _SPARE_NODES):
                break
        else:
            trees.append(tree := Tree())
        tree.add(number, tokens)
    return trees

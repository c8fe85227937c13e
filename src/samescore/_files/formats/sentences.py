"""CoNLL's form: a row for each token, and blank lines between sentences."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from samescore._files.columns.fast_paths import to_list
from samescore._files.table import SKIPPED_EMPTY, Block, Table


def has_a_token_per_row(table: Table, index: int) -> bool:
    """Whether the column's first cells are single tags, and not lists or lines of them."""
    cells = [cell for block in islice(table.blocks([index]), 1) for cell in to_list(block.cells[0])]
    return all(isinstance(cell, str) and len(cell.split()) < 2 and not cell.startswith("[") for cell in cells)


class Sentences(Table):
    """A row for each sentence. The columns at `tags` hold lists, and the others the cell of the first token."""

    def __init__(self, tokens: Table, tags: Collection[int]) -> None:
        super().__init__(tokens.source, tokens.options)
        self._tokens, self._tags = tokens, tags
        self.name, self.unit, self.notation = tokens.name, tokens.unit, tokens.notation
        self.columns, self.has_header = tokens.columns, tokens.has_header

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        starts: list[int] = []
        sentences: list[list[Sequence[Any]]] = []
        previous, count = -2, 0
        for numbers, cells in self._tokens.blocks(indices):
            for number, row in zip(numbers, zip(*map(to_list, cells), strict=True), strict=True):
                if len(self.columns) == 1 and not row[0].strip():  # A file of lines keeps its blank ones.
                    continue
                if number != previous + 1:
                    count += 1
                    starts.append(number)
                    sentences.append([])
                sentences[-1].append(row)
                previous = number
            if len(starts) > 1:  # The last sentence may go on in the next block.
                yield self._block(starts[:-1], sentences[:-1], indices)
                del starts[:-1], sentences[:-1]
        self.source.notes.pop(SKIPPED_EMPTY, None)
        if count == 1 and len(sentences[0]) > 1:
            self.note(
                "one sentence",
                f"its {len(sentences[0]):,} rows were read as the tokens of one sentence. "
                "Put a blank line between sentences.",
            )
        if starts:
            yield self._block(starts, sentences, indices)

    def _block(
        self, starts: list[int], sentences: list[list[Sequence[Any]]], indices: Sequence[int]
    ) -> Block:
        cells = [
            [[row[place] for row in rows] if index in self._tags else rows[0][place] for rows in sentences]
            for place, index in enumerate(indices)
        ]
        return Block(np.array(starts), cells)

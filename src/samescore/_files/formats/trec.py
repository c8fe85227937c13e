"""TREC's and MS MARCO's runs and qrels, as tables with a row for each query."""

import copy
import math
import re
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from samescore._errors import InputError
from samescore._files.columns.cells import shown
from samescore._files.options import Options
from samescore._files.source import Source
from samescore._files.table import Block, Table, counted

# For each number of words on a line, the places of the document and of its score or grade. BEIR's qrels have 3.
_PLACES = {6: (2, 4), 4: (2, 3), 3: (1, 2)}
_FORMS = (
    "A run has 'query Q0 document rank score name' or 'query document rank', "
    "and qrels have 'query 0 document grade'."
)
_BLOCK_QUERIES = 256


def is_run(source: Source) -> bool:
    """Whether the first line has six words, of which the fourth is a rank, or three that end in a number."""
    words = b"".join(source.start.replace(b"\0", b"").lstrip().splitlines()[:1]).split()
    is_trec = len(words) == 6 and words[3].isdigit()
    is_short = len(words) == 3 and re.fullmatch(rb"-?[0-9.]+", words[2]) is not None
    return (is_trec or is_short) and not any(mark in words[0] for mark in b"[{")


class Queries(Table):
    """The columns are the query's id, and a mapping of its documents to their scores or grades."""

    typed = True
    default_column = 1

    def __init__(self, source: Source, options: Options, *, judged: bool) -> None:
        """`judged` says that the file should be qrels, and not a run."""
        super().__init__(source, options)
        self.columns = ["id", "documents"]
        self._queries: dict[str, tuple[int, dict[str, float]]] = {}
        width = 0
        for first, data in source.blocks(lone_cr=True):
            for number, line in enumerate(data.split(b"\n"), first):
                words = line.split()
                if words and words != [b"query-id", b"corpus-id", b"score"]:
                    width = width or len(words)
                    self._add(number, words, width)
        if not width:
            raise InputError(f"{self.name} is empty.")
        if width == 3 and not judged:
            self._score_ranks()
        elif judged == (width == 6):
            role = "is a run, but --references takes the qrels" if judged else "is not a run"
            raise InputError(f"{self.name} {role}. {_FORMS}")

    def shared_with(self, other: Self) -> Self:
        """Without the queries that the other file lacks, as trec_eval leaves them out."""
        shared = copy.copy(self)
        shared.source, shared.surveys = copy.copy(self.source), {}
        shared.source.notes = dict(self.source.notes)
        shared._queries = {query: row for query, row in self._queries.items() if query in other._queries}
        if not shared._queries:
            raise InputError(
                f"{self.name} and {other.name} have no query in common. Do they belong together?"
            )
        if left_out := [query for query in self._queries if query not in other._queries]:
            shared.note(
                "left out",
                f"{other.name} lacks {len(left_out):,} of its {len(self._queries):,} queries (the first is "
                f"{shown(left_out[0])}). They are left out, as by trec_eval without -c.",
            )
        return shared

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        queries = list(self._queries)
        for start in range(0, len(queries), _BLOCK_QUERIES):
            ids = queries[start : start + _BLOCK_QUERIES]
            numbers, documents = zip(*map(self._queries.__getitem__, ids), strict=True)
            yield Block(np.array(numbers), [list(documents if index else ids) for index in indices])

    def _score_ranks(self) -> None:
        """MS MARCO's third column is a rank, and becomes the score 1 / rank. Only its values tell it from a score."""
        is_deep = any(len(documents) > 1 for _, documents in self._queries.values())
        for number, documents in self._queries.values():
            if not is_deep or list(documents.values()) != list(range(1, len(documents) + 1)):
                raise InputError(
                    f"{self.place(number)}: the third column may hold scores or grades. In a run of three columns, "
                    f"it must count 1, 2, 3... for each query. {_FORMS}"
                )
            documents |= {document: 1 / rank for document, rank in documents.items()}

    def _add(self, number: int, words: list[bytes], width: int) -> None:
        if len(words) != width or width not in _PLACES:
            raise InputError(f"{self.place(number)}: {counted(len(words), 'column')}. {_FORMS}")
        document, spelled = (words[place].decode() for place in _PLACES[width])
        try:
            value = float(spelled)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.place(number)}: {shown(spelled)} is not a finite number. {_FORMS}")
        _, documents = self._queries.get(query := words[0].decode()) or self._queries.setdefault(
            query, (number, {})
        )
        if document in documents:
            raise InputError(
                f"{self.place(number)}: query {query} names the document {shown(document)} twice."
            )
        documents[document] = value

"""The files and columns that `samescore score` is given."""

from collections.abc import Sequence
from dataclasses import dataclass

from samescore._files import Options
from samescore._files.columns.naming import Column


@dataclass(frozen=True, kw_only=True)
class OutputFiles:
    """Where the flags say that everything is."""

    outputs: Sequence[str]
    references: Sequence[str]
    source: str | None
    prediction: Sequence[Column]
    target: Sequence[Column]
    id: str | None
    weight: Column | None
    by: Sequence[str]
    cluster: str | None
    #: By the name under which the metrics get them.
    inputs: dict[str, Column]
    options: Options
    extract: str | None = None
    #: The column that names each row's question, where a question has several outputs.
    repeats_by: str | None = None
    #: Whether the systems are compared sample by sample, so that all must have the same targets.
    paired: bool
    #: How many references each line of a file of references holds, separated by tabs.
    references_per_line: int = 1
    notes: Sequence[str] = ()

    @property
    def slices(self) -> dict[str, Column]:
        """By the flag's text."""
        return {text: Column.parse(text) for text in [*self.by, *filter(None, [self.cluster])]}

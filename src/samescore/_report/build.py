"""From all the entries of a run to its results document, with the tests between models and their standing."""

from collections.abc import Sequence

from samescore._report.document import Document, Failure, ModelResult, Planned, Run
from samescore._report.entry import Entry, GroupEntry
from samescore._report.significance import add_tests
from samescore._report.standing import standing_of
from samescore._results.intervals import Side


def build_document(
    entries: Sequence[Entry],
    *,
    groups: Sequence[GroupEntry] = (),
    failures: Sequence[Failure] = (),
    planned: Planned | None = None,
    run: Run,
    key: str | None = None,
    baseline: str | None = None,
    tests: bool = True,
) -> Document:
    """Every model is tested against `baseline`. `tests` asks for the tests that only a saved folder shows."""
    results = [entry.record() for entry in entries]
    document = Document(results, [each.record for each in groups], list(failures), planned, run, key)
    live = {(each.record.model, *each.record.datasets): each.pooled for each in groups}
    live |= {(entry.model, entry.dataset): entry for entry in entries}

    def source(parts: Sequence[ModelResult], key: str, score: float) -> list[Side]:
        entry = live[parts[0].model, *(each.dataset for each in parts)]
        return entry.result._sides(key, entry.resampling)

    if tests or baseline is not None:
        add_tests(document, source, baseline)
    if tests or any(entry.mode != "score" for entry in entries):
        document.standing = standing_of(document, source)
    return document

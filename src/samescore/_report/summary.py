"""A suite's results in the terminal: its scores, the tests against a baseline, and the standing."""

from collections.abc import Iterator, Sequence

from samescore._report.document import MODES, Document, ModelResult, Standing, Tested
from samescore._report.score_table import (
    HEADER,
    Row,
    failure_cause,
    failure_headline,
    notes_of,
    owners_of,
    score_rows,
    slice_rows,
    standing_table,
)
from samescore._report.standing import verdict_of
from samescore._report.terminal import Screen, definitions, show_comparisons, stages_text, tokens_used


def show_summary(document: Document) -> None:
    screen, results, models = Screen(), document.results, document.models
    _show_table(screen, HEADER, score_rows(document), models)
    for column in dict.fromkeys(column for result in results for column in result.slices):
        screen.line()
        _show_table(screen, ("dataset", column, "metric"), slice_rows(results, column), models)
    tested: list[tuple[str, str, Tested]] = [(each.dataset, each.model, each) for each in results]
    tested += [
        (f"{each.group} ({mode})", each.model, each.tested(mode))
        for each in document.groups
        for mode in MODES
    ]
    show_comparisons(screen, tested)
    if document.standing:
        _show_standing(screen, document.standing)
    methods = [item for _, _, each in tested for item in each.interval_methods.items()]
    if results:
        screen.line()
    for line in [*_facts(results), *tokens_used(results), *definitions(results, methods)]:
        screen.line(line, "dim")
    for line in notes_of(document):
        screen.line(line)
    for failure in document.failures:
        screen.line()
        screen.line(failure_headline(failure), "bold red")
        for line in failure_cause(failure):
            screen.line(f"  {line}")


def _show_table(screen: Screen, header: Sequence[str], rows: Sequence[Row], models: Sequence[str]) -> None:
    """The models side by side if they fit with their intervals. Otherwise each dataset gets a table of its own."""
    models = [model for model in models if any(row.text(model) for row in rows)]
    cells = [[*row.labels, *(row.text(model, interval=True) for model in models)] for row in rows]
    if screen.fits([*header, *models], cells):
        screen.table([*header, *models], cells)
        return
    at = header.index("metric")
    blocks: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        blocks.setdefault((*row.labels[:at], *row.labels[at + 1 :]), []).append(row)
    for number, (labels, own) in enumerate(blocks.items()):
        if number:
            screen.line()
        screen.line("  ".join(filter(None, labels)), "bold")
        cells = [[model, *(row.text(model, interval=True) for row in own)] for model in models]
        screen.table(
            ["model", *(row.labels[at] for row in own)], [each for each in cells if any(each[1:])], labels=1
        )


def _show_standing(screen: Screen, standing: Standing) -> None:
    header, rows = standing_table(standing)
    screen.line()
    screen.table(header, rows, right=range(header.index("best on"), len(header)), labels=2)
    screen.line(verdict_of(standing), "bold")
    for note in standing.notes:
        screen.line(note)


def _facts(results: Sequence[ModelResult]) -> Iterator[str]:
    """How many samples there were, and where the work ran."""
    if counts := dict.fromkeys(f"{result.dataset} {result.count:,}" for result in results):
        yield f"Samples: {', '.join(counts)}"
    pairs = [(result.model, result.dataset) for result in results]
    for stages, owners in owners_of(pairs, [[stages_text(result)] for result in results]).items():
        yield f"Devices{owners}: {stages}"

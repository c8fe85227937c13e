"""A folder of results as one HTML file, which needs no other file and may ask for none."""

import base64
import functools
import hashlib
import math
import re
import shlex
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from samescore._report.document import LEVEL, Document, Matrix
from samescore._report.leaderboard import Board, boards_of, group_boards_of, standing_cells, verdict
from samescore._report.reading import PAGE, page_checksum, read_document
from samescore._report.sample_selection import select_samples
from samescore._report.saved_samples import SavedSamples, Table
from samescore._report.standing import standing_of, verdict_of
from samescore._report.sweeps import Chart, Sweeps, chart_of, sweeps_of
from samescore._results.display import printable, rounded_text
from samescore._store.writing import atomically

#: The characters that the samples of all datasets may take together. A browser reads so many in a blink.
_ROOM = 8_000_000
#: The results that get plots, over all datasets, and the sweeps, each of which needs a colour.
_MOST_PLOTS = 200
_MOST_SWEEPS = 6


def write_page(folder: Path) -> Path:
    """Write the page of a folder into it, and return its path."""
    path, content = folder / PAGE, page_of(folder).encode()
    with atomically(path) as file:
        file.write(content + page_checksum(folder, content))
    return path


def page_of(folder: Path) -> str:
    document = read_document(folder)
    if document.standing is None:  # The first release saved none.
        document.standing = standing_of(document, SavedSamples(folder))
    boards, ranks = boards_of(document.results), document.standing.ranks if document.standing else []
    scored = {each.dataset for each in document.results}
    sweeps = dict(list(sweeps_of(document.models).items())[:_MOST_SWEEPS])
    style, script = (
        resources.files(__name__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    return (
        _environment()
        .get_template("page.html")
        .render(
            document=document,
            models=list(dict.fromkeys([*(each.model for each in ranks), *document.models])),
            standing=document.standing,
            means=standing_cells(ranks),
            boards=boards,
            groups=group_boards_of(document),
            unscored=list(
                dict.fromkeys(each.dataset for each in document.failures if each.dataset not in scored)
            ),
            failed={(each.model, each.dataset) for each in document.failures},
            sweeps=sweeps,
            charts=_charts(document, boards, sweeps),
            plotted=max(1, _MOST_PLOTS // max(1, len(boards))),
            selections=_selections(folder, boards),
            style=Markup(style),
            script=Markup(script),
            policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "base-uri 'none'; form-action 'none'",
        )
    )


def _selections(folder: Path, boards: Sequence[Board]) -> list[dict[str, Any] | None]:
    """Each board's samples. The smallest boards go first, and leave the room that they do not need to the rest."""

    def size(at: int) -> int:
        paths = (folder / each.samples.file for each in boards[at].results if each.samples)
        return sum(path.stat().st_size for path in paths if path.is_file())

    found: list[dict[str, Any] | None] = [None] * len(boards)
    room = _ROOM
    for done, at in enumerate(sorted(range(len(boards)), key=size)):
        if tables := [Table.read(folder, each) for each in boards[at].results if each.samples]:
            found[at], used = select_samples(tables, room // (len(boards) - done))
            room -= used
    return found


def _charts(document: Document, boards: Sequence[Board], sweeps: Sweeps) -> list[Chart]:
    """A curve for the overall mean, and for each dataset's main score; for a single dataset, for each of its scores."""
    charts = []
    if (standing := document.standing) and standing.key and len(standing.datasets) > 1:
        means = {each.model: (each.mean, each.interval) for each in standing.ranks}
        charts.append(chart_of("All datasets", f"mean {standing.key}", sweeps, means))
    for board in boards:
        for key in board.directions if len(boards) == 1 else filter(None, [board.key]):
            scores = {
                each.model: (each.scores.get(key, math.nan), each.intervals.get(key))
                for each in board.results
            }
            charts.append(chart_of(board.title, key, sweeps, scores))
    return list(filter(None, charts))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("samescore._report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # A name with a mark that reverses the text could make its neighbours read as other numbers.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {"number": _number, "amount": _amount, "name": _name, "shell": shlex.join}
    environment.globals |= {"verdict": verdict, "verdict_of": verdict_of, "shaded": _shaded, "level": LEVEL}
    return environment


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _number(value: float, signed: bool = False) -> str:
    text = rounded_text(value).replace("inf", "∞")
    return f"+{text}" if signed and value > 0 else text


def _name(text: str) -> Markup:
    """A name, which may wrap after a slash or an underscore, and within a word only if that fills a whole line."""
    return Markup('<span class="name">{}</span>').format(
        Markup("<wbr>").join(re.split("(?<=[/_])", printable(text)))
    )


def _amount(count: float) -> str:
    return f"{count:,.0f}" if count == int(count) else f"{count:,.2f}"


def _shaded(matrix: Matrix) -> list[tuple[str, list[tuple[float, float, int]]]]:
    """Each target's cells: the count, its share of the row, and a shade from 0 to 8 that keeps rare ones visible."""
    counts = {(target, predicted): count for target, predicted, count in matrix.cells}
    rows = []
    for target in matrix.classes:
        row = [counts.get((target, predicted), 0.0) for predicted in matrix.classes]
        shares = [count / (sum(row) or 1) for count in row]
        rows.append(
            (target, [(n, share, math.ceil(8 * share**0.5)) for n, share in zip(row, shares, strict=True)])
        )
    return rows

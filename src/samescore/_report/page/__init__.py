"""A folder of results as one HTML file, which needs no other file and may ask for none."""

import base64
import hashlib
import math
import shlex
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from samescore._report.document import Matrix
from samescore._report.leaderboard import LEVEL, Board, boards_of, group_boards_of, verdict
from samescore._report.reading import PAGE, page_checksum, read_document, read_table
from samescore._report.sample_selection import Table, select_samples
from samescore._results.display import printable, rounded_text
from samescore._store.writing import atomically

#: The characters that the samples of all datasets may take together. A browser reads so many in a blink.
_ROOM = 8_000_000


def write_page(folder: Path) -> Path:
    """Write the page of a folder into it, and return its path."""
    path, content = folder / PAGE, page_of(folder).encode()
    with atomically(path) as file:
        file.write(content + page_checksum(folder, content))
    return path


def page_of(folder: Path) -> str:
    document = read_document(folder)
    boards = boards_of(document.results)
    scored = {each.dataset for each in document.results}
    style, script = (
        resources.files(__name__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    return (
        _environment()
        .get_template("page.html")
        .render(
            document=document,
            boards=boards,
            groups=group_boards_of(document),
            unscored=list(
                dict.fromkeys(each.dataset for each in document.failures if each.dataset not in scored)
            ),
            excerpts=[_excerpt(folder, board, _ROOM // len(boards)) for board in boards],
            models=document.models,
            style=Markup(style),
            script=Markup(script),
            policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "base-uri 'none'; form-action 'none'",
        )
    )


def _excerpt(folder: Path, board: Board, room: int) -> dict[str, Any] | None:
    tables = [
        Table(each.model, each.samples.columns, read_table(folder, each.samples))
        for each in board.results
        if each.samples
    ]
    return select_samples(tables, room) if tables else None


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
    environment.filters |= {"number": _number, "amount": _amount, "shell": shlex.join}
    environment.globals |= {"verdict": verdict, "shaded": _shaded, "level": LEVEL}
    return environment


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _number(value: float | None, signed: bool = False) -> str:
    text = rounded_text(math.nan if value is None else value)
    return f"+{text}" if signed and value and value > 0 else text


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

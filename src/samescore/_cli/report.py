"""`samescore report`: a folder of results as one page."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from samescore._results.display import printable


def report(folder: Annotated[Path, Argument(metavar="DIR", help="A folder that --out wrote.")]) -> None:
    """Write DIR/report.html: one page that works offline."""
    from samescore._report.page import write_page

    print(printable(str(write_page(folder))))

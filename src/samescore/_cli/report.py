"""`samescore report`: one or several folders of results as one page."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from samescore._results.display import printable

_JOINED = Path("samescore-report")


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders that --out wrote.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help=f"Where to join several folders. By default, {_JOINED}.")
    ] = None,
) -> None:
    """Write DIR/report.html: one page that works offline. Several folders are joined into a new one."""
    from samescore._report.join import join_folders
    from samescore._report.page import write_page
    from samescore._report.reading import PAGE

    if len(folders) == 1 and (out is None or out.resolve() == folders[0].resolve()):
        path = write_page(folders[0])
    else:
        join_folders(folders, out or _JOINED)
        path = (out or _JOINED) / PAGE
    print(printable(str(path)))

"""The command line. Results go to stdout, and all else to stderr."""

import sys
from typing import Annotated

import typer

import samescore
from samescore._cli.doctor import doctor
from samescore._cli.failures import report_failure
from samescore._cli.listing import metrics
from samescore._cli.report import report
from samescore._cli.run import run
from samescore._cli.score import score

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (run, score, report, metrics, doctor):
    app.command()(command)


def _version(asked: bool) -> None:
    if asked:
        print(f"samescore {samescore.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Evaluate models on one process or a thousand, and get the same score."""


def main() -> None:
    """Exits with 0 on success, 2 on bad input or usage, and 1 when work failed."""
    try:
        app(prog_name="samescore")
    except Exception as error:
        sys.exit(report_failure(error))

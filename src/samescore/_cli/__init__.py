"""The command line. Results go to stdout, and all else to stderr."""

import atexit
import gc
import importlib
import sys
from collections.abc import Container
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import samescore

#: For each command, the module with the function of that name, and its line in `samescore --help`.
COMMANDS = {
    "run": ("run", "Run models on datasets, and score them."),
    "score": ("score", "Score predictions or translations that are in files."),
    "benchmarks": ("benchmarks", "List the benchmarks, or describe one."),
    "report": ("report", "Write folders of results as one page that works offline."),
    "compare": ("compare", "Test one folder of results against another, and say what differs."),
    "metrics": ("listing", "List the metrics, or describe one."),
    "compile": ("kernels", "Compile the metrics' kernels now, as for a container image."),
    "doctor": ("doctor", "Check the launcher, the devices and the link between ranks."),
}


class _GroupedHelp(TyperCommand):
    """Lists the flags under their headings, which Typer does only in Rich's boxes."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for each in self.get_params(ctx):
            if record := each.get_help_record(ctx):
                heading = getattr(each, "rich_help_panel", None) or f"{each.param_type_name.title()}s"
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def application(wanted: Container[str] = COMMANDS) -> typer.Typer:
    """The commands that are not `wanted` are only listed, and their modules are not imported."""
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    for name, (module, summary) in COMMANDS.items():
        function = (
            getattr(importlib.import_module(f"{__name__}.{module}"), name) if name in wanted else _listed
        )
        app.command(name, short_help=summary, cls=_GroupedHelp)(function)
    return app


def main() -> None:
    """Exits with 0 on success, 2 on bad input or usage, and 1 when work failed."""
    atexit.register(_skip_the_last_collections)
    # No flag before the command takes a value, so the first word is the command.
    command = [word for word in sys.argv[1:] if not word.startswith("-")][:1]
    if command == ["score"]:  # Searching its imports for garbage would be a tenth of a small job's time.
        gc.set_threshold(200_000)
    try:
        application(command)(prog_name="samescore")
    except Exception as error:
        from samescore._cli.failures import report_failure

        sys.exit(report_failure(error))


def _listed() -> None:
    raise AssertionError("A command was run without being imported.")


def _version(asked: bool) -> None:
    if asked:
        print(f"samescore {samescore.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Evaluate models on one process or a thousand, and get the same score."""


def _skip_the_last_collections() -> None:
    """Taking the libraries apart object by object is a fifth of a small job's time, and nobody needs it.

    Except for a user's file.py: that is when a file which it left open gets flushed.
    """
    if not any(name.startswith("_samescore_") for name in list(sys.modules)):
        gc.freeze()

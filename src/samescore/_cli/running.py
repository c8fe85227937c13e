"""What `run` and `score` share: launching the work, and printing its outcome."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import typer

from samescore._cli import flags
from samescore._cli.failures import complain
from samescore._cluster.cpus import fix_threads
from samescore._errors import InputError
from samescore._report.output import show_results
from samescore._report.trackers import check_trackers, log_results
from samescore._report.uncertainty import Uncertainty
from samescore._results.display import printable
from samescore._suite.launch import launch
from samescore._suite.options import RunOptions, Workers
from samescore._suite.stages import Outcome
from samescore._suite.work import Work

Value = TypeVar("Value")


def run_options(
    output: flags.Output, where: flags.Workers, statistics: flags.Statistics, **more: Any
) -> RunOptions:
    if output.as_json and output.format != "table":
        raise InputError(f"--json cannot go with --format {output.format}. Leave one out.")
    check_trackers(output.log_to or [])
    uncertainty = Uncertainty(statistics.intervals, statistics.resamples, statistics.seed)
    more["command"] = ["samescore", *sys.argv[1:]]
    return RunOptions(**vars(where), out=output.out, fresh=output.fresh, uncertainty=uncertainty, **more)


def launched(
    prepare: Callable[[], Work], options: RunOptions, lead: Callable[[Workers], Value]
) -> Value | None:
    # Whatever a user's model or metric prints must not end up among the results.
    with contextlib.redirect_stdout(sys.stderr):
        fix_threads(options.threads)
        return launch(prepare, options, lead)


def present(
    outcome: Outcome,
    output: flags.Output,
    *,
    as_suite: bool,
    saved: str,
    show: Callable[[Outcome], None] | None = None,
) -> None:
    """Print the results and the failures, and exit with status 1 if any job failed."""
    document, as_json = outcome.document, output.as_json
    if (
        not (as_suite or document.results)
        and outcome.failures
        and all(each.is_bad_input for each in outcome.failures)
    ):
        raise InputError(outcome.failures[0].message)
    if as_json:
        print(document.to_json())
    elif show and not document.failures:
        show(outcome)
    else:
        show_results(document, as_suite=as_suite, format=output.format)
    log_results(document, output.log_to or [], output.out)
    if as_json or not as_suite or output.format == "csv":
        frames = [each.frames for each in outcome.failures] or [""] * len(document.failures)
        for failure, where in zip(document.failures, frames, strict=False):
            owner = f"{failure.model} on {failure.dataset}: " if as_suite or document.results else ""
            complain(f"{owner}{failure.error}\n{where}The log is {failure.log}")
    if outcome.unsaved:
        raise outcome.unsaved
    if output.out:
        print(printable(saved), file=sys.stderr)
    if document.failures:
        raise typer.Exit(1)

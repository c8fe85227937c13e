"""Printing a results document in the form that was asked for."""

import sys
from typing import Literal

from samescore._report.document import Document
from samescore._report.formats import as_csv, as_latex, as_markdown
from samescore._report.summary import show_summary
from samescore._report.terminal import escape_unencodable, show

Format = Literal["table", "markdown", "csv", "latex"]


def show_results(document: Document, *, as_suite: bool, format: Format = "table") -> None:
    """As a table, a suite has a row for each dataset and metric, and results on one dataset one for each model."""
    if not document.results and not (as_suite and document.failures):
        return
    if format != "table":
        escape_unencodable()
        sys.stdout.write({"markdown": as_markdown, "csv": as_csv, "latex": as_latex}[format](document))
    elif as_suite:
        show_summary(document)
    else:
        show(document.results, document.run.workers)

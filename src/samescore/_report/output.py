"""Printing a results document in the form that was asked for."""

from samescore._report.document import Document
from samescore._report.summary import show_summary
from samescore._report.terminal import show


def show_results(document: Document, *, as_suite: bool) -> None:
    """A suite has a row for each dataset and metric. Results on one dataset have a row for each model."""
    if as_suite and (document.results or document.failures):
        show_summary(document)
    elif document.results:
        show(document.results, document.run.workers)

"""What the ranks of these tests share."""

import contextlib
import io
import os
import runpy
import sys
from unittest import mock

from samescore import SameScoreError
from tests.ranks import ROOT


def example(name):
    """The names that an example defines."""
    return runpy.run_path(str(ROOT / "examples" / name))


def run_example(name, *arguments):
    """What an example prints on this rank. Running it here spares every rank a second import of torch."""
    with (
        mock.patch.object(sys, "argv", [name, *arguments]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return printed.getvalue()


def as_under_torchrun():
    os.environ.update(LOCAL_RANK=os.environ["RANK"], LOCAL_WORLD_SIZE=os.environ["WORLD_SIZE"])


def refusal(function, *arguments, **options):
    """The error that a call raises, as text."""
    try:
        function(*arguments, **options)
    except SameScoreError as error:
        return f"{type(error).__name__}: {error}"
    return "no error"

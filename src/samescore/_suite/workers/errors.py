"""Exceptions as plain data, so that a worker can report them."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from samescore._engine.tracebacks import user_frames
from samescore._errors import InputError, RowError, SameScoreError
from samescore._suite.jobs import Failure


@contextlib.contextmanager
def caught(found: list[dict[str, Any]]) -> Iterator[None]:
    """Append an exception to `found` instead of raising it. That includes the user's `sys.exit`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        described: dict[str, Any]
        if isinstance(error, SameScoreError):
            described = {"message": str(error), "is_bad_input": isinstance(error, InputError)}
            if isinstance(error, RowError):
                described["row"] = [error.argument, int(error.row), error.problem]
        else:
            message = "".join(traceback.format_exception_only(error)).strip()
            described = {"message": message, "frames": user_frames(error)}
        described["is_out_of_memory"] = is_out_of_memory(error) or is_out_of_memory(error.__cause__)
        found.append(described | {"traceback": "".join(traceback.format_exception(error))})


def is_out_of_memory(error: BaseException | None) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(error, torch.cuda.OutOfMemoryError)


def failure_of(error: dict[str, Any]) -> Failure:
    return Failure(error["message"], error.get("is_bad_input", False), error.get("frames", ""))

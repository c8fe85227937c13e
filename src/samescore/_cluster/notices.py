"""The logger "samescore", whose notices show on stderr until the program sets up logging of its own."""

import functools
import logging
import sys

log = logging.getLogger("samescore")


class _DefaultHandler(logging.Handler):
    """Like `logging.lastResort`, but it also shows INFO and says who speaks."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(log.handlers) > 1 or (log.propagate and logging.getLogger().handlers):
            return
        try:
            # One write, so that the lines of several ranks do not run into each other.
            sys.stderr.write(f"samescore: {record.getMessage()}\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


log.addHandler(_DefaultHandler())
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


@functools.cache
def say_once(notice: str, level: int = logging.INFO) -> None:
    log.log(level, notice)

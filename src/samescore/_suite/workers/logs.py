"""Each job's log: whatever its workers print, between lines of our own."""

import contextlib
import re
import sys
import time
from pathlib import Path

from samescore._results.display import printable

_OURS = re.compile(r"\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\] ")


def note_in(log: Path, text: str) -> None:
    """A log that cannot be written is no reason to stop the work."""
    stamp = time.strftime("[%Y-%m-%d %H:%M:%S]")
    with contextlib.suppress(OSError):
        log.parent.mkdir(exist_ok=True)
        with log.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write("".join(f"{stamp} {line}\n" for line in text.splitlines()))


class Echo:
    """Shows on stderr what workers print, for a run whose logs will not be kept."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read: dict[Path, int] = {}

    def __call__(self) -> None:
        for log in sorted(self._folder.glob("*.log")):
            with log.open("rb") as file:
                file.seek(self._read.get(log, 0))
                whole, end, _ = file.read().rpartition(b"\n")
            self._read[log] = self._read.get(log, 0) + len(whole + end)
            for line in whole.decode(errors="replace").splitlines():
                if theirs := _OURS.split(line)[0]:
                    print(printable(theirs), file=sys.stderr)

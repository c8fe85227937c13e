"""An exception becomes one message and an exit status."""

import re
import sys
import traceback
from pathlib import Path

import samescore
from samescore._comm import current_world
from samescore._core.display import printable
from samescore._errors import RankError, SameScoreError

_FRAMES = 6


def report_failure(error: Exception) -> int:
    """Rank 0 speaks for all. Another rank speaks only of what rank 0 cannot know."""
    if isinstance(error, RankError) and isinstance(error.__cause__, SameScoreError):
        error = error.__cause__  # Bad input is the same news, whichever rank met it first.
    bad_input = isinstance(error, SameScoreError) and not isinstance(error, RankError)
    world = current_world()
    known_to_rank_0 = bad_input or (
        isinstance(error, RankError) and re.match(r"rank \d+ failed with", str(error))
    )
    if not (known_to_rank_0 and world and world.rank):
        lines = [f"error: {error}"] if isinstance(error, SameScoreError) else _crash(error)
        print(*(printable(line) for text in lines for line in text.splitlines()), sep="\n", file=sys.stderr)
    return 2 if bad_input else 1


def _crash(error: Exception) -> list[str]:
    """The exception, and the last frames of the user's code that raised it; our own only if there are no others."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [Path(frame.filename).is_relative_to(Path(samescore.__file__).parent) for frame in frames]
    theirs = frames[max((place + 1 for place, own in enumerate(ours) if own), default=0) :]
    shown = theirs[:1] + theirs[1:][1 - _FRAMES :] if theirs else frames[-_FRAMES:]
    return ["error: " + "".join(traceback.format_exception_only(error)), *traceback.format_list(shown)]

"""An exception becomes one message and an exit status."""

import re
import sys
import traceback

from samescore._comm import current_world
from samescore._engine.tracebacks import user_frames
from samescore._errors import RankError, SameScoreError, StorageError
from samescore._results.display import printable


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
        if isinstance(error, SameScoreError):
            complain(str(error))
        else:
            complain("".join(traceback.format_exception_only(error)) + user_frames(error))
    return 2 if bad_input and not isinstance(error, StorageError) else 1


def complain(text: str) -> None:
    print(*map(printable, f"error: {text}".splitlines()), sep="\n", file=sys.stderr)

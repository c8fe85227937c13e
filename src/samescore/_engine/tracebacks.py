"""The part of a traceback that a user wants to see."""

import traceback
from pathlib import Path

_FRAMES = 6
_PACKAGE = Path(__file__).parents[1]


def user_frames(error: BaseException) -> str:
    """The last frames of the user's code that raised it; our own only if there are no others."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [Path(frame.filename).is_relative_to(_PACKAGE) for frame in frames]
    theirs = frames[max((place + 1 for place, own in enumerate(ours) if own), default=0) :]
    shown = theirs[:1] + theirs[1:][1 - _FRAMES :] if theirs else frames[-_FRAMES:]
    return "".join(traceback.format_list(shown))

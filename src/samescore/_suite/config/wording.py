"""Earlier names of what is now in `_data/wording.py`."""

from samescore._data.wording import LineOf, no_line

__all__ = ["LineOf", "no_line"]

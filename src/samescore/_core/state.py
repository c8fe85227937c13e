"""An evaluator's knowledge as plain data."""

import os
from pathlib import Path

from samescore._core.audit import audit
from samescore._core.codec import pack, unpack
from samescore._core.ledger import Ledger
from samescore._errors import InputError
from samescore._files.writing import atomically


class State:
    """What `Evaluator.state()` returns: an immutable snapshot that knows nothing of ranks.

    States of the same metrics merge in any order and grouping to the same score.

    >>> import samescore as ss
    >>> monday, tuesday, week = (ss.Evaluator("accuracy") for _ in range(3))
    >>> monday.add([1, 0], [1, 1])
    >>> tuesday.add([1, 1], [1, 1])
    >>> week.merge(monday.state().merge(tuesday.state()))
    >>> week.compute()["accuracy"]
    0.75
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @property
    def count(self) -> int:
        """How many samples were added. Repeated ids are still among them."""
        return self._ledger.count

    def merge(self, *others: "State") -> "State":
        """A new state that holds the samples of this one and of the others."""
        merged = self._ledger.copy()
        for other in others:
            merged.merge(ledger_of(other))
        return State(merged)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically: a crash leaves the old file or the new one."""
        with atomically(Path(path)) as file:
            file.write(pack("state", self._ledger.encode()))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "State":
        """Read a file that `save` wrote. Nothing in it is executed."""
        try:
            tree = unpack("state", Path(path).read_bytes())
            audit(tree)
            ledger = Ledger.decode(tree)
            ledger.file = str(path)
            return cls(ledger)
        except OSError as error:
            raise InputError(f"Cannot read the state {path}: {error.strerror}.") from None
        except InputError as error:
            problem = str(error)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            problem = f"is damaged ({error})"
        raise InputError(f"{path} {problem}. Load a file that State.save wrote, or add its samples again.")

    def __repr__(self) -> str:
        return f"<State of {', '.join(self._ledger.metrics)}: {self.count:,} samples>"


def ledger_of(state: State) -> Ledger:
    if not isinstance(state, State):
        raise InputError(f"merge() needs a State, not {type(state).__name__}. Use .state() or State.load().")
    return state._ledger

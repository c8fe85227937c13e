"""An evaluator's state as plain data that can be saved and merged."""

import os
from pathlib import Path

from samescore._engine.eval_state import EvalState
from samescore._engine.validate_state import validate_state
from samescore._errors import InputError
from samescore._store.codec import pack, unpack
from samescore._store.writing import atomically


class State:
    """What `Evaluator.state()` returns: an immutable snapshot, independent of ranks.

    States of the same metrics merge in any order and grouping to the same score.

    >>> import samescore as ss
    >>> monday, tuesday, week = (ss.Evaluator("accuracy") for _ in range(3))
    >>> monday.add([1, 0], [1, 1])
    >>> tuesday.add([1, 1], [1, 1])
    >>> week.merge(monday.state().merge(tuesday.state()))
    >>> week.compute()["accuracy"]
    0.75
    """

    def __init__(self, eval_state: EvalState) -> None:
        self._eval_state = eval_state

    @property
    def count(self) -> int:
        """How many samples were added. Repeated ids are still among them."""
        return self._eval_state.count

    def merge(self, *others: "State") -> "State":
        """A new state that holds the samples of this one and of the others."""
        merged = self._eval_state.copy()
        for other in others:
            merged.merge(eval_state_of(other))
        return State(merged)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically: a crash leaves the old file or the new one."""
        with atomically(Path(path)) as file:
            file.write(pack("state", self._eval_state.encode()))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "State":
        """Read a file that `save` wrote. Nothing in it is executed."""
        try:
            tree = unpack("state", Path(path).read_bytes())
            validate_state(tree)
            eval_state = EvalState.decode(tree)
            eval_state.file = str(path)
            return cls(eval_state)
        except OSError as error:
            raise InputError(f"Cannot read the state {path}: {error.strerror}.") from None
        except InputError as error:
            problem = str(error)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            problem = f"is damaged ({error})"
        raise InputError(f"{path} {problem}. Load a file that State.save wrote, or add its samples again.")

    def __repr__(self) -> str:
        return f"<State of {', '.join(self._eval_state.metrics)}: {self.count:,} samples>"


def eval_state_of(state: State) -> EvalState:
    if not isinstance(state, State):
        raise InputError(f"merge() needs a State, not {type(state).__name__}. Use .state() or State.load().")
    return state._eval_state

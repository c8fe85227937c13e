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
            file.write(self.to_bytes())

    def to_bytes(self) -> bytes:
        """What `save` writes. It can go into a torch checkpoint, and loads with `weights_only=True`."""
        return pack("state", self._eval_state.encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "State":
        """Read a file that `save` wrote. Nothing in it is executed."""
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read the state {path}: {error.strerror}.") from None
        return cls._decode(data, str(path), "Load a file that State.save wrote")

    @classmethod
    def from_bytes(cls, data: bytes) -> "State":
        """Read what `to_bytes` returned. Nothing in it is executed."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InputError(f"from_bytes needs what State.to_bytes returned, not {type(data).__name__}.")
        return cls._decode(bytes(data), "from_bytes' argument", "Pass what State.to_bytes returned")

    @classmethod
    def _decode(cls, data: bytes, source: str, remedy: str) -> "State":
        try:
            tree = unpack("state", data)
            validate_state(tree)
            eval_state = EvalState.decode(tree)
            eval_state.file = source
            return cls(eval_state)
        except InputError as error:
            problem = str(error)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            problem = f"is damaged ({error})"
        raise InputError(f"{source} {problem}. {remedy}, or add its samples again.")

    def __repr__(self) -> str:
        return f"<State of {', '.join(self._eval_state.metrics)}: {self.count:,} samples>"


def eval_state_of(state: State) -> EvalState:
    if not isinstance(state, State):
        raise InputError(f"merge() needs a State, not {type(state).__name__}. Use .state() or State.load().")
    return state._eval_state

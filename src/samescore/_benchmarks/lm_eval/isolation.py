"""Calling lm-eval, whose tasks draw from the global generators, log freely and raise errors of any kind."""

import contextlib
import io
import logging
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from samescore._errors import InputError

#: lm-eval's seed of NumPy. It gives Python's generator 0.
DEFAULT_SEED = 1234

GeneratorStates = tuple[Any, Any]


@contextlib.contextmanager
def isolated(name: str, action: str) -> Iterator[None]:
    """Leave the caller's generators as they were, and name the task in any error. `action` is such as "load"."""
    states, logger = generator_states(), logging.getLogger("lm_eval")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    except InputError as error:
        raise InputError(f"lm-eval's task {name} {error}") from None
    except Exception as error:
        reason = " ".join(str(error).split())[:600]
        raise InputError(f"lm-eval could not {action} {name}: {type(error).__name__}: {reason}") from error
    finally:
        logger.setLevel(level)
        set_generator_states(states)


def without_progress_bars() -> contextlib.AbstractContextManager[Any]:
    """lm-eval draws several for each task, and has no setting against them."""
    return contextlib.redirect_stderr(io.StringIO())


def generator_states() -> GeneratorStates:
    return random.getstate(), np.random.get_state()


def set_generator_states(states: GeneratorStates) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])


def seed_generators(python: int, numpy: int) -> None:
    random.seed(python)
    np.random.seed(numpy)
    if langdetect := sys.modules.get("langdetect"):  # IFEval asks it for each reply's language.
        langdetect.DetectorFactory.seed = python

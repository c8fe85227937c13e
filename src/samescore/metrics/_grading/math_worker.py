"""The script of `math_match`'s child process: one JSON request per line in, and one reply per line out.

math-verify's own limit is a wall-clock alarm, which works only in the main thread and fires sooner on a busy
machine. It is switched off. Here the kernel ends the process when a request has used its CPU time.
"""

import contextlib
import functools
import json
import logging
import re
import resource
import signal
import sys
import warnings
from typing import Any

_MEMORY = 4 * 2**30
_INTEGER = re.compile(r"\\boxed\{(-?[0-9]{1,30})\}")
_SCIENTIFIC = re.compile(r"\\boxed\{(-?[0-9]{1,30}(?:\.[0-9]{1,30})?[eE][-+]?[0-9]{1,3})\}")
_MAY_BE_EULERS = re.compile(r"-?[2-9]e[-+][1-9]")


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> list[Any]:
    """The answer as a SymPy object and as text. Either may be missing."""
    import math_verify
    import sympy

    if integer := _INTEGER.fullmatch(text):  # Most answers are, and the LaTeX parser is slow.
        return [sympy.Integer(int(integer[1])), integer[1]]
    if number := _SCIENTIFIC.fullmatch(text):  # math-verify reads 1e-05 as e - 5. But 2e-1 may mean either.
        is_ambiguous = _MAY_BE_EULERS.fullmatch(number[1])
        others = math_verify.parse(text, parsing_timeout=None) if is_ambiguous else [number[1]]
        return [sympy.Rational(number[1]), *others]
    return list(math_verify.parse(text, parsing_timeout=None))


def grade(answer: str, *targets: str) -> str:
    import math_verify

    if not (parsed := parse(answer)):
        return "no_answer"
    is_right = any(math_verify.verify(parse(target), parsed, timeout_seconds=None) for target in targets)
    return "right" if is_right else "wrong"


def normalize(answer: str) -> str | None:
    """A text that is the same for equal answers such as 1/2 and 0.5, for a majority vote."""
    if not (parsed := parse(answer)):
        return None
    with contextlib.suppress(
        Exception
    ):  # Text stays as it is, and SymPy cannot evaluate all that it can parse.
        value = parsed[0].doit()
        return f"= {value if value.is_Integer and abs(value) >= 10**12 else value.evalf(12)}"
    return f"text {parsed[-1]}"


def main() -> None:
    from sympy.core.random import seed

    logging.disable()
    warnings.simplefilter("ignore")
    with contextlib.suppress(ValueError):  # The limit is lower already, or the system has none.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    replies, sys.stdout = sys.stdout, sys.stderr
    grade(r"\boxed{\frac{x}{2}}", r"\boxed{x}")  # Imports and first uses are not charged to a sample.
    for line in sys.stdin:
        cpu_seconds, action, *texts = json.loads(line)
        seed(0)  # SymPy tests some equalities at random points.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        reply = grade(*texts) if action == "grade" else normalize(*texts)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()

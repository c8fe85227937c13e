"""`code_tests`: the share of generated programs that pass their tests."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from samescore._engine.declaration import Declaration
from samescore._engine.scorer import Scorer
from samescore._errors import InputError, RowError
from samescore._stats.threads import LEAST_SHARE, each
from samescore.metrics._grading.grader import Grader
from samescore.scorers._code.extraction import Program, program_in
from samescore.scorers._code.validation import problem_with


@dataclass(frozen=True, kw_only=True)
class CodeTests(Grader, Scorer):
    """The share of Python programs that pass their tests. Each runs in a bubblewrap sandbox of its own.

    A prediction is a reply with a fenced block, or plain code. A target is code that runs after the program, and
    raises if the program is wrong; a list of such is joined by newlines. A program passes only if the tests run to
    their end. The commands need --allow-code.

    Args:
        prefix: The input that holds the code which an output continues, such as HumanEval's prompt.
        cpu_seconds: The most CPU time of a program with its tests, and also the most time that it may sleep.
        memory_mb: The most memory of all its processes.
        sandbox: False runs the programs with your own rights, files and network.

    >>> CodeTests()(["def double(x): return x + x"], ["assert double(2) == 4"])  # doctest: +SKIP
    """

    name = "code_tests"
    _inputs = "a program; code that tests it; optionally a prefix"
    _reference = "HumanEval's and MBPP's own solutions"
    _reasons: ClassVar[Mapping[str, str]] = {
        "empty": "were empty",
        "no_answer": "had no Python code",
        "exited": "exited or crashed before their tests had ended",
        "timed_out": "ran or slept for more than cpu_seconds",
        "over_limit": "used more than memory_mb, or more than 64 processes and threads",
    }
    gpus = 0

    prefix: str | None = None
    cpu_seconds: float = 10.0
    memory_mb: int = 2048
    sandbox: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 < self.cpu_seconds <= 3600 and 64 <= self.memory_mb < 2**30):
            raise InputError(
                f"code_tests: cpu_seconds is {self.cpu_seconds} and memory_mb is {self.memory_mb}, but they must be "
                "above 0 and up to 3600, and at least 64."
            )

    def load(self, device: str) -> None:
        """Refuses unless a program that is known to be right passes, so that a broken sandbox never gives a 0."""
        from samescore.scorers._code.sandbox import SandboxError

        try:
            if replace(self, cpu_seconds=10.0)._run(Program("import decimal"), "assert decimal") != "right":
                raise SandboxError("A program that only imports a module failed there.")
        except SandboxError as error:
            raise InputError(
                f"code_tests has no working sandbox. {error} It needs Linux, the package bubblewrap 0.7 or later, and "
                "permission to create namespaces. In a disposable container or machine you can go without one: "
                "code_tests(sandbox=False) runs the model's programs with your own rights."
            ) from None

    def score(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> Any:
        return self.measure(prediction, target, inputs)["right"]._columns["values"]

    def _declaration(self) -> Declaration:
        inputs = (self.prefix,) if self.prefix else ()
        return replace(super()._declaration(), inputs=inputs, runs_code=True, verbatim=True)

    def _outcomes(self, outputs: list[str], targets: list[list[str]], inputs: Mapping[str, Any]) -> list[str]:
        tests = ["\n".join(parts) for parts in targets]
        for row, code in enumerate(tests):
            if problem := problem_with(code):
                raise RowError("target", row, problem)
        programs = map(program_in, outputs, self._prefixes(inputs, len(outputs)), tests)
        jobs = list(zip(programs, tests, strict=True))
        distinct = [(program, code) for program, code in dict.fromkeys(jobs) if program]
        self._load_once()
        ran = each(lambda job: self._run(*job), distinct, len(distinct) * LEAST_SHARE)
        outcomes: dict[Any, str] = dict(zip(distinct, ran, strict=True))
        return [outcomes.get(job, "no_answer") for job in jobs]

    def _prefixes(self, inputs: Mapping[str, Any], size: int) -> list[str]:
        if self.prefix is None:
            return [""] * size
        if self.prefix not in inputs:
            raise InputError(
                f"code_tests needs the {self.prefix} column. Pass inputs={{{self.prefix!r}: ...}}; "
                f"on the command line, --input {self.prefix}=COLUMN."
            )
        for row, prefix in enumerate(inputs[self.prefix]):
            if not isinstance(prefix, str):
                raise RowError(self.prefix, row, f"is {reprlib.repr(prefix)}, but a string is needed.")
        return list(inputs[self.prefix])

    def _run(self, program: Program, tests: str) -> str:
        from samescore.scorers._code.sandbox import run_program

        memory = self.memory_mb * 2**20
        return run_program(
            program, tests, cpu_seconds=self.cpu_seconds, memory=memory, sandboxed=self.sandbox
        )

"""code_tests. Its guards are tried only on files and loopback servers that these tests make."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import samescore as ss
from samescore.scorers import CodeTests
from samescore.scorers._code import sandbox
from samescore.scorers._code.extraction import Program, program_in

PREFIX = 'import math\n\ndef root(x):\n    """The root."""\n'
TESTS = "assert root(4) == 2"


def outcome(code, tests="assert True", **options):
    details = CodeTests(**options)([code], [tests]).details["code_tests"]
    return next((name for name, count in details.items() if count and name != "total"), "wrong")


@pytest.mark.parametrize(
    "output",
    [
        "    return math.sqrt(x)\n",
        "    return math.sqrt(x)\n```\nThat is all.",
        "```python\n    return math.sqrt(x)\n```",
        "Here:\n```python\ndef root(x):\n    return math.sqrt(x)\n```\nUse it so:\n```python\nroot(y)\n```",
        "```\ndef root(x): return 0\n```\nBetter:\n```py\ndef root(x): return x ** 0.5\n```\n```sh\nls\n```",
        "1. Write:\n   ```python\n   def root(x):\n       return x ** 0.5\n   ```",
        "Here it is: ```python\ndef root(x): return x ** 0.5\n```",
        "Cut short:\n```\nfrom __future__ import annotations\ndef root(x): return x ** 0.5\n",
        "```python\r\ndef root(x): return x ** 0.5\r\nif __name__ == '__main__':\r\n    input()\r\n```\r\n",
    ],
)
def test_code_is_found_in_a_continuation_and_in_a_reply(output):
    assert CodeTests(prefix="prompt")([output], [TESTS], inputs={"prompt": [PREFIX]})["code_tests"] == 1


def test_a_megabyte_of_fences_is_read_in_one_pass():
    assert program_in("```sh\n" * 170_000, "", TESTS) is None
    assert program_in(" " * 2**20 + "x", "", TESTS) == Program(" " * 2**20 + "x")


UNITTEST = """
import unittest
class Test(unittest.TestCase):
    def test(self): self.assertEqual(f(), 1)
if __name__ == "__main__": unittest.main()
"""
INHERITED = UNITTEST.replace("Test(unittest.TestCase)", "Mixin").replace(
    "if __", "class TestF(Mixin, unittest.TestCase): pass\nif __"
)
ASSERTED = UNITTEST.replace("unittest.main()", "assert unittest.main(exit=False).result.wasSuccessful()")


@pytest.mark.parametrize(
    ("code", "tests", "expected"),
    [
        ("def f(): return 2", "assert f() == 1", "wrong"),
        ("def f(: pass", "assert True", "wrong"),
        ("def f(): return 1", UNITTEST, "correct"),
        ("def f(): return 2", UNITTEST, "wrong"),
        ("def f(): return 1", ASSERTED, "correct"),
        ("def f(): return 2", ASSERTED, "wrong"),
        ("def f(): return 2", INHERITED, "wrong"),
        ("def f(): return 2", "def test_a(): assert f() == 1\nglobals()['test_a']()", "wrong"),
        ("import unittest; unittest.main()", "assert False", "exited"),
        ("import sys; sys.exit(0)", "assert True", "exited"),
        ("import os\ndef f(): os._exit(0)", "f()", "exited"),
        ("import os; print('right', flush=True); os._exit(0)", "assert True", "exited"),
        ("import os\nif is_parent := os.fork(): os.wait()", "assert not is_parent", "wrong"),
        ("print('x' * 10**7)", "assert True", "correct"),
        ("x = bytearray(2**32)", "assert True", "over_limit"),
        ("```js\nlet x\n```", "assert True", "no_answer"),
        (" ", "assert True", "empty"),
    ],
)
def test_a_program_passes_only_if_its_tests_run_to_their_end(code, tests, expected):
    assert outcome(code, tests) == expected


@pytest.mark.parametrize("code", ["while True: print(1)", "import time; time.sleep(1000)"])
@pytest.mark.parametrize("sandboxed", [True, False])
def test_a_program_that_never_ends_is_stopped(code, sandboxed):
    assert outcome(code, cpu_seconds=0.2, sandbox=sandboxed) == "timed_out"


@pytest.mark.slow
def test_waiting_for_a_cpu_does_not_count():
    """Eight programs share one core, so each takes several times its limit by the clock."""
    code = "import time\nwhile time.process_time() < 0.3: pass"
    script = f"""
import os
from concurrent.futures import ThreadPoolExecutor
from samescore.scorers._code.sandbox import Program, run_program
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
run = lambda _: run_program(Program({code!r}), "", cpu_seconds=0.6, memory=2**30, sandboxed=True)
assert set(ThreadPoolExecutor(8).map(run, range(8))) == {{"right"}}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture(params=["this user", "nobody"])
def run(request):
    """Runs a program in the sandbox, as this user or as one without privileges."""
    limits = {"cpu_seconds": 10, "memory": 2**30, "sandboxed": True}
    if request.param == "this user":
        yield lambda code: sandbox.run_program(Program(code), "", **limits)
        return
    if os.getuid() or not Path("/usr/bin/python3").exists():
        pytest.skip("Only root can become another user, who needs the system's Python.")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(ss.__file__).parent
        for name in (
            "_errors.py",
            "scorers/_code/sandbox.py",
            "scorers/_code/extraction.py",
            "scorers/_code/supervisor.py",
        ):
            (copy := Path(folder, "samescore", name)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, copy)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        script = "from samescore.scorers._code.sandbox import *; "
        script += f"print(json.dumps(run_program(Program(sys.argv[1]), '', **{limits})))"
        nobody = {
            "user": 65534,
            "group": 65534,
            "extra_groups": [],
            "cwd": folder,
            "env": {"PATH": "/usr/bin"},
        }
        yield lambda code: json.loads(
            subprocess.check_output(["/usr/bin/python3", "-c", script, code], **nobody)
        )


REFUSED = """
def refused(action):
    try:
        action()
    except OSError:
        return True
"""


def test_a_program_sees_none_of_our_files_variables_or_servers(run, monkeypatch):
    monkeypatch.setenv("A_TEST_VARIABLE", "1")
    with socket.create_server(("127.0.0.1", 0)) as server, tempfile.NamedTemporaryFile() as file:
        Path(file.name).chmod(0o666)
        code = f"""{REFUSED}
import os, socket
assert refused(lambda: socket.create_connection({server.getsockname()}, 5))
assert [name for _, name in socket.if_nameindex()] == ["lo"]
assert not os.path.exists({file.name!r}) and not os.path.exists({__file__!r})
assert "A_TEST_VARIABLE" not in os.environ and os.getuid() != 0
"""
        assert run(code) == "right"


def test_only_a_small_scratch_folder_is_writable_and_it_starts_empty(run):
    code = f"""{REFUSED}
import os, sys
assert os.listdir() == []
assert all(os.statvfs(path).f_flag & os.ST_RDONLY for path in ("/", "/dev", "/dev/shm", "/proc", sys.path[1]))
def fill(files, megabytes):
    for name in range(files):
        with open(str(name), "wb") as file:
            file.write(bytes(megabytes * 2**20))
fill(1, 1)
assert refused(lambda: fill(1, 17)) and refused(lambda: fill(9, 8))
"""
    assert [run(code), run(code)] == ["right"] * 2


def test_processes_are_limited_and_end_with_the_program(run):
    code = """
import os, time
for started in range(200):
    try:
        if not os.fork():
            time.sleep(1000)
    except OSError:
        break
if started < 199:
    time.sleep(1000)
"""
    assert run(code) == "over_limit"


@pytest.mark.parametrize(
    ("tests", "problem"),
    [
        ("def check(f):\n    assert f()\nMETADATA = {}", "runs no test"),
        ("assert (", "is not Python"),
        ("def check(f):\n    assert f()\nprint('ready')", "defines check, but never runs it"),
        ("def test_a(): assert f()\ndef test_b(): assert f()\ntest_a()", "defines test_b"),
        (UNITTEST.replace("unittest.main()", "print()"), "defines Test,"),
        (UNITTEST.replace("main()", "main(argv=[''], exit=False)"), "would pass a wrong program"),
        (UNITTEST.replace("main()", "TextTestRunner().run(Test('test'))"), "would pass a wrong program"),
        ("from unittest import main as go\ngo(exit=False)", "would pass a wrong program"),
        (UNITTEST.replace("def test", "def verify"), "runs no test"),
        ("import unittest\ndef test_a(): assert f()\nunittest.main()", "runs no test"),
        (UNITTEST + "assert f() == 3", "has code after"),
        ("import pytest\ndef test_a(): assert f()\npytest.main()", "calls pytest.main"),
    ],
)
def test_tests_that_cannot_grade_are_refused(tests, problem):
    with pytest.raises(ss.InputError, match=rf"target\[0\] {problem}"):
        CodeTests()(["x = 1"], [tests])


def test_without_a_sandbox_it_refuses_and_names_the_way_to_go_without(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ss.InputError, match=r"bwrap\) is not installed.*code_tests\(sandbox=False\)"):
        CodeTests().load("cpu")
    assert outcome("x = 1", "assert x", sandbox=False) == "correct"


@pytest.mark.slow
def test_humanevals_own_solutions_pass(data):
    rows = pq.read_table(data / "hub/openai/openai_humaneval/openai_humaneval/test.parquet").to_pydict()
    tests = [f"{test}\ncheck({name})" for test, name in zip(rows["test"], rows["entry_point"], strict=True)]
    result = CodeTests(prefix="prompt")(rows["canonical_solution"], tests, inputs={"prompt": rows["prompt"]})
    assert (result["code_tests"], result.count) == (1, 164)


@pytest.mark.slow
def test_mbpps_own_solutions_pass(data):
    rows = pq.read_table(data / "hub/google-research-datasets/mbpp/full/test.parquet").to_pylist()
    tests = [[row["test_setup_code"], *row["test_list"]] for row in rows]
    result = CodeTests()([row["code"] for row in rows], tests)
    assert (result.details["code_tests"]["correct"] >= 499, result.count) == (True, 500)

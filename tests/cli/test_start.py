"""What a command imports, since that is most of a small job's time, and how it ends."""

import subprocess
import sys

import pytest

from samescore._cli import COMMANDS
from tests.ranks import clean_environment

LISTS_ITS_IMPORTS = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from samescore._cli import main
main()
"""
TABLE = ["score", "table.csv", "--prediction", "guess", "--target", "label"]
LOGGING_METRIC = """
import samescore as ss
log = open("log.txt", "w")

class Logged(ss.Metric):
    def measure(self, prediction, target, inputs):
        log.write("measured")
        return {"rows": ss.Rows(prediction=prediction)}

    def value(self, totals):
        return {"logged": len(totals["rows"])}
"""


@pytest.fixture
def imports(tmp_path):
    (tmp_path / "table.csv").write_text("guess,label\n1,1\n0,1\n0,0\n")

    def run(*arguments):
        command = [sys.executable, "-c", LISTS_ITS_IMPORTS, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return set(done.stderr.split())

    return run


def test_help_imports_no_command(imports):
    found = imports("--help")
    assert {name for name in found if name.startswith("samescore._cli")} == {"samescore._cli"}
    assert not found & {"numpy", "rich"}


def test_scoring_a_small_table_imports_only_what_it_uses(imports):
    found = imports(*TABLE, "--metrics", "accuracy,f1", "--json")
    assert "samescore.metrics._classification.f1" in found
    assert not found & {"jinja2", "openpyxl", "pyarrow", "regex", "rich", "torch", "transformers"}
    others = (
        "_cli.run",
        "_cli.doctor",
        "_suite.config",
        "scorers",
        "metrics._text.bleu",
        "metrics._detection._coco",
    )
    assert not found & {f"samescore.{name}" for name in others}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_listed_and_has_its_own_help(samescore, name):
    assert COMMANDS[name][1] in " ".join(samescore("--help").out.split())
    ran = samescore(name, "--help")
    assert (ran.status, ran.out.split()[:3]) == (0, ["Usage:", "samescore", name])
    assert " ".join(ran.out.split()[3:]) != "[OPTIONS] Options: --help Show this message and exit."


def test_a_file_that_a_users_code_left_open_is_flushed(imports, tmp_path):
    (tmp_path / "own.py").write_text(LOGGING_METRIC)
    imports(*TABLE, "--metrics", "own.py:Logged", "--no-intervals")
    assert (tmp_path / "log.txt").read_text() == "measured"

import gc
import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from samescore._cli import main
from tests.ranks import clean_environment


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def results(self):
        assert self.status == 0, self.err
        return json.loads(self.out)["results"]

    @property
    def result(self):
        (only,) = self.results
        return only

    def is_refused_with(self, *parts):
        """Bad input: status 2, no results, and one error that has all of these parts."""
        assert (self.status, self.out, self.err.count("error:")) == (2, "", 1), self.err
        assert "Traceback" not in self.err
        assert all(part in self.err for part in parts), self.err
        return True


@pytest.fixture
def samescore(tmp_path, monkeypatch, capsys):
    """Runs the command in a scratch folder: in a process of its own with `--workers` or `stdin`, else in this one."""
    monkeypatch.chdir(tmp_path)
    # A run that fails keeps its temporary folder.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)

    def run(*arguments, stdin=None):
        arguments = [str(argument) for argument in arguments]
        if stdin is not None or "--workers" in arguments:
            command = [sys.executable, "-m", "samescore", *arguments]
            done = subprocess.run(
                command, input=stdin, env=clean_environment(), capture_output=True, text=True, timeout=550
            )
            return Ran(done.returncode, done.stdout, done.stderr)
        before = dict(os.environ)
        monkeypatch.setattr(sys, "argv", ["samescore", *arguments])
        monkeypatch.setattr("samescore._comm.world._session", None)
        capsys.readouterr()
        # An inline run collects its garbage after each model, which would walk all that the tests have loaded.
        gc.freeze()
        with monkeypatch.context() as patch:
            patch.setattr(logging.root, "handlers", [])  # or pytest would take the notices
            with pytest.raises(SystemExit) as ended:
                main()
        gc.unfreeze()
        os.environ.clear()
        os.environ.update(before)
        return Ran(ended.value.code, *capsys.readouterr())

    return run

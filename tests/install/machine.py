"""samescore in an empty environment, run by a user who can write neither there nor at home."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.ranks import ROOT

NOBODY = 65534
_IS_ROOT = os.getuid() == 0
# setpriv still has root's rights when it opens its program, so env stands between.
_DEMOTE = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "env"] if _IS_ROOT else []
# What a download needs to know. All else in this process's environment stays out.
_NETWORK = ("HF_HUB_", "HF_ENDPOINT", "SSL_", "REQUESTS_CA_", "CURL_CA_", "HTTP_", "HTTPS_", "NO_PROXY")


@dataclass(frozen=True)
class Machine:
    """Under `root` lie `environment` and `home`, which are read-only, and `work` and `tmp`, which are not."""

    root: Path

    user = NOBODY if _IS_ROOT else os.getuid()

    def install(self, requirement, *, pinned=True):
        self.root.chmod(0o755)
        environment = self.root / "environment"
        subprocess.run([_interpreter(), "-m", "venv", "--without-pip", environment], check=True, umask=0o022)
        pins = ["--constraint", ROOT / "constraints.txt"] if pinned else []
        pip("--python", environment / "bin/python", "install", *pins, requirement)
        (self.root / "home").mkdir()
        subprocess.run(["chmod", "-R", "a+rX,a-w", environment, self.root / "home"], check=True)
        self.writable("tmp")
        shutil.copytree(ROOT / "examples", self.writable("work") / "examples")
        return self

    def writable(self, name):
        """A new folder of the user's."""
        folder = self.root / name
        folder.mkdir()
        os.chown(folder, self.user, -1)
        return folder

    def write(self, name, text):
        (self.root / "work" / name).write_text(text)

    def run(self, program, *arguments, status=0, online=False, **variables):
        """A program of the environment, in `work`. Its stdout, or its stderr if it is expected to fail."""
        environment = {
            "PATH": f"{self.root}/environment/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": self.root / "home",
            "TMPDIR": self.root / "tmp",
            "LANG": "C.UTF-8",
        }
        if online:
            environment |= {
                key: value for key, value in os.environ.items() if key.upper().startswith(_NETWORK)
            }
        fence = [] if online else [ROOT / "tests/on-loopback"]
        done = subprocess.run(
            [*fence, *_DEMOTE, self.root / "environment/bin" / program, *arguments],
            cwd=self.root / "work",
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=500,
        )
        assert done.returncode == status, done.stderr
        assert "Warning" not in done.stderr or online, done.stderr
        return done.stderr if status else done.stdout

    def results(self, *arguments, **variables):
        return json.loads(self.run("samescore", *arguments, "--json", **variables))["results"]

    def remove(self):
        subprocess.run(["chmod", "-R", "u+w", self.root], check=True)
        shutil.rmtree(self.root)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True, umask=0o022)


def _interpreter():
    """This Python, unless it lies where the user cannot go, as pyenv's does in root's home. Then the system's."""
    for python in (Path(sys.executable).resolve(), "/usr/bin/python3"):
        measurement = [*_DEMOTE, python, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]
        if subprocess.run(measurement, cwd="/", capture_output=True).returncode == 0:
            return python
    pytest.fail("An unprivileged user can run no Python 3.11 or newer here. Install the system's python3.")

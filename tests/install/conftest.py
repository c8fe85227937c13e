import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.install.machine import Machine, pip
from tests.ranks import ROOT

_GIT_URL = ROOT.as_uri().replace("file://", "git+file://localhost")  # Older pips insist on a host.


@contextlib.contextmanager
def _machine():
    machine = Machine(Path(tempfile.mkdtemp(prefix="samescore-install-")))  # Only its owner enters tmp_path.
    try:
        yield machine
    finally:
        machine.remove()


@pytest.fixture(scope="session", params=["wheel", "git"])
def plain(request, tmp_path_factory):
    """Without extras: the working tree's wheel with the pinned versions, or the last commit with the newest."""
    with _machine() as machine:
        if request.param == "git":
            yield machine.install(_GIT_URL, pinned=False)
        else:
            folder = tmp_path_factory.mktemp("dist")
            pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT)
            yield machine.install(next(folder.glob("samescore-*-py3-none-any.whl")))


@pytest.fixture(scope="session")
def with_models():
    with _machine() as machine:
        yield machine.install(f"samescore[models] @ {_GIT_URL}")

import gc
import logging
import os
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# Whether a kernel must compile depends on earlier runs.
logging.getLogger("samescore.kernels").disabled = True


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collection imports millions of objects that stay, which every later garbage collection would visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def data():
    """Real data that its licences keep out of this repository. CI must have it."""
    if not SHARED_DATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared/data is absent")
    return SHARED_DATA

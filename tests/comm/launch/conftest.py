import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.comm.launch import slurm
from tests.ranks import clean_environment, free_port, kill_group

BIN = Path(sys.executable).parent


def require(obstacle):
    """A launcher may be missing on a developer's machine, but not in CI."""
    if obstacle:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(obstacle)


@pytest.fixture(scope="session")
def cluster():
    require(slurm.obstacle())
    with slurm.cluster() as variables:
        yield variables


@pytest.fixture
def launch(request, tmp_path):
    """Run a command under a launcher, given as the words before it, and return the finished process."""

    def run(launcher, argv, *, limit=240, **variables):
        name, *options = launcher.split() or [None]
        prefix = []
        if name in ("srun", "sbatch", "salloc"):
            variables |= request.getfixturevalue("cluster")
            prefix = [name]
        elif name == "torchrun":
            prefix = [BIN / name, "--no-python", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        elif name in ("mpiexec", "mpiexec.gforker"):
            require(not (BIN / name).exists() and "pip install mpich mpi4py")
            variables["UCX_TLS"] = "self,sm"
            prefix = [BIN / name]
        elif name == "mpirun.openmpi":
            require(not shutil.which(name) and "apt-get install openmpi-bin")
            prefix = [name, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
            variables |= {
                "OMPI_MCA_pml": "ob1",
                "OMPI_MCA_btl": "self,vader",
                "OMPI_MCA_oob_tcp_if_include": "lo",
            }
        out, err = tmp_path / "stdout", tmp_path / "stderr"
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                [*prefix, *options, *argv],
                env=clean_environment(**variables),
                cwd=tmp_path,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        try:
            process.wait(limit)
        except subprocess.TimeoutExpired:
            process.terminate()  # A launcher ends its ranks on this signal.
            process.wait(30)
            pytest.fail(f"still running after {limit} s:\n{err.read_text()}")
        finally:
            kill_group(process)
        return subprocess.CompletedProcess(process.args, process.returncode, out.read_text(), err.read_text())

    return run

"""One script, unchanged, gives the same bits under every launcher."""

import shlex

import pytest
from scipy import stats
from sklearn import metrics

from tests.comm.launch import job
from tests.comm.launch.conftest import BIN
from tests.ranks import command, free_port, read_outcomes

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def alone():
    return job.alone()


@pytest.fixture
def ranks(launch, tmp_path, alone):
    """Launch the job, check every rank's scores, and return what else the ranks report."""

    def run(launcher, size, function=job.run, transport="gloo", wrap=list, **variables):
        done = launch(
            launcher, wrap(command(function, tmp_path, init=False, transport=transport)), **variables
        )
        assert done.returncode == 0, done.stderr
        reports = [outcome.value for outcome in read_outcomes(tmp_path, size)]
        assert [report["scores"] for report in reports] == [[alone, alone]] * size
        assert all(report["heartbeat"] for report in reports)
        return {key: [report[key] for report in reports] for key in reports[0]} | {"stderr": done.stderr}

    return run


def test_the_job_alone_agrees_with_scikit_learn_and_scipy(alone):
    prediction, target = job.samples()
    assert job.evaluated(comm="local") == alone
    assert alone["count"] == job.COUNT
    assert float.fromhex(alone["mse"]) == pytest.approx(
        metrics.mean_squared_error(target, prediction), rel=1e-12
    )
    assert float.fromhex(alone["spearman"]) == pytest.approx(
        stats.spearmanr(target, prediction)[0], rel=1e-12
    )


@slow
def test_torchrun(ranks):
    seen = ranks("torchrun --nproc-per-node 3", 3)
    assert (seen["launcher"], seen["transport"]) == (["torchrun"] * 3, ["gloo"] * 3)


@slow
@pytest.mark.parametrize(
    ("options", "transport", "places"),
    [
        ("-N2 -n3", "gloo", [["node1", 0, None], ["node1", 1, None], ["node2", 0, None]]),
        (
            "-N3 -n5 --gpus-per-task=1",
            "gloo",
            [["node1", 0, "0"], ["node1", 1, "1"], ["node2", 0, "0"], ["node2", 1, "1"], ["node3", 0, "0"]],
        ),
        ("-N2 -n3 -m cyclic", "sockets", [["node1", 0, None], ["node2", 0, None], ["node1", 1, None]]),
        (
            "-n3 -m arbitrary -w node3,node2,node3",
            "sockets",
            [["node3", 0, None], ["node2", 0, None], ["node3", 1, None]],
        ),
    ],
)
def test_srun(ranks, options, transport, places):
    seen = ranks(f"srun {options}", len(places), transport=transport)
    assert (set(seen["launcher"]), set(seen["transport"]), seen["place"]) == ({"slurm"}, {transport}, places)
    assert ("A GPU was allotted" in seen["stderr"]) == ("gpus" in options)


@slow
def test_a_heterogeneous_slurm_job(ranks):
    seen = ranks("srun -n1", 3, transport="sockets", wrap=lambda argv: [*argv, ":", "-n2", *argv])
    assert [local_rank for _, local_rank, _ in seen["place"]] == [0, 0, 1]


@slow
def test_torchrun_inside_srun(ranks):
    torchrun = (
        f"exec {BIN}/torchrun --no-python --nnodes=2 --node-rank=$SLURM_NODEID --nproc-per-node=$((2-SLURM_NODEID)) "
        f'--master-addr=node1 --master-port={free_port()} "$@"'
    )
    seen = ranks("srun -N2 --ntasks-per-node=1", 3, wrap=lambda argv: ["sh", "-c", torchrun, "sh", *argv])
    assert set(seen["launcher"]) == {"torchrun"}
    assert [place[:2] for place in seen["place"]] == [["node1", 0], ["node1", 1], ["node2", 0]]


@slow
def test_a_batch_script_without_srun_runs_alone_and_says_so(ranks, tmp_path):
    seen = ranks(
        "sbatch -W -N2 -n3 -o log", 1, transport="sockets", wrap=lambda argv: ["--wrap", shlex.join(argv)]
    )
    assert seen["launcher"] == ["local"]
    assert "start the command with srun" in (tmp_path / "log").read_text()


@slow
def test_two_steps_of_one_job_on_one_node_do_not_join_each_other(launch, tmp_path, alone):
    folders = {size: tmp_path / str(size) for size in (2, 3)}
    script = ""
    for size, folder in folders.items():
        folder.mkdir()
        argv = command(job.run, folder, init=False, transport="sockets")
        script += f"srun --overlap -N1 -n{size} -w node2 {shlex.join(argv)} & "
    done = launch("salloc -N2 -n8", ["sh", "-c", script + "wait"])
    for size, folder in folders.items():
        assert [rank.value and rank.value["scores"] for rank in read_outcomes(folder, size)] == [
            [alone] * 2
        ] * size, done.stderr


@slow
@pytest.mark.parametrize("launcher", ["mpiexec", "mpiexec.gforker"])
def test_mpich_needs_no_torch(ranks, launcher):
    seen = ranks(f"{launcher} -n 3", 3, transport="sockets")
    assert (set(seen["launcher"]), set(seen["transport"])) == ({"pmi"}, {"mpi"})
    assert [local_rank for _, local_rank, _ in seen["place"]] == [0, 1, 2]


@slow
def test_under_mpich_a_script_that_uses_torch_gets_a_torch_group(ranks):
    assert ranks("mpiexec -n 3", 3, job.run_with_torch)["transport"] == ["gloo"] * 3


@slow
def test_mpich_on_one_host_needs_no_mpi4py(ranks):
    # The shell stays between mpiexec and the rank, so the ranks have different parents.
    seen = ranks(
        "mpiexec -n 3",
        3,
        job.run_without_mpi4py,
        "sockets",
        lambda argv: ["sh", "-c", '"$@"; exit $?', "sh", *argv],
    )
    assert seen["transport"] == ["sockets"] * 3


@slow
@pytest.mark.parametrize(("function", "transport"), [(job.run, "sockets"), (job.run_with_mpi4py, "mpi")])
def test_open_mpi(ranks, function, transport):
    # Left alone, mpi4py would load the MPICH wheel in this environment.
    seen = ranks("mpirun.openmpi -n 3", 3, function, "sockets", MPI4PY_LIBMPI="libmpi.so.40")
    assert (set(seen["launcher"]), set(seen["transport"])) == ({"openmpi"}, {transport})

"""The transports that a user starts, and passes as `comm=`."""

import os
import sys

import numpy as np
import pytest

import samescore as ss
from samescore._comm import resolve
from tests.comm import cases
from tests.comm.launch import job
from tests.ranks import command, free_port, read_outcomes, run_ranks


def over(comm):
    resolved = resolve(comm)
    scores = [job.computed(comm, resolved.rank, resolved.size), job.evaluated(comm=comm)]
    return [cases.play(resolved), scores]


def expected(rank, size, numbers=None):
    return [cases.expected(rank, size, numbers), [job.alone()] * 2]


def over_mpi():
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    pair = world.Split(MPI.UNDEFINED if world.rank == 0 else 0)
    return over(world), over(pair) if world.rank else None


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["mpiexec -n 3", "srun --mpi=pmi2 -N2 -n3"])
def test_an_mpi4py_communicator_works_without_torch_or_init(launch, tmp_path, launcher):
    done = launch(launcher, command(over_mpi, tmp_path, init=False, transport="sockets"), UCX_TLS="self,sm")
    assert done.returncode == 0, done.stderr
    whole, pair = zip(*(rank.value for rank in read_outcomes(tmp_path, 3)), strict=True)
    assert list(whole) == [expected(rank, 3) for rank in range(3)]
    assert list(pair[1:]) == [expected(rank, 2, [1, 2]) for rank in range(2)]


@pytest.mark.slow
def test_ranks_that_mpi_takes_for_worlds_of_one_are_refused(launch, tmp_path):
    launch("srun -n2", command(over_mpi, tmp_path, init=False, transport="sockets"), UCX_TLS="self,sm")
    for error in read_outcomes(tmp_path, 2).errors:
        assert error.startswith(
            "InputError: The launcher (slurm) started 2 ranks, but MPI says that its world has 1"
        )
        assert "--mpi=pmi2" in error


def over_jax(address):
    import jax

    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address,
        3,
        int(os.environ["RANK"]),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    # Two devices in each process, as hosts with several accelerators have.
    assert jax.device_count() == 6
    return [over("jax"), "torch" in sys.modules]


@pytest.mark.slow
def test_three_jax_processes_work_without_torch():
    env = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    outcomes = run_ranks(over_jax, 3, init=False, env=env, address=f"127.0.0.1:{free_port()}")
    assert outcomes.values == [[expected(rank, 3), False] for rank in range(3)]


def over_paddle(ports):
    rank = int(os.environ["RANK"])
    endpoints = [f"127.0.0.1:{port}" for port in ports]
    os.environ.update(
        PADDLE_DISTRI_BACKEND="gloo",
        PADDLE_TRAINER_ID=str(rank),
        PADDLE_TRAINERS_NUM="2",
        PADDLE_CURRENT_ENDPOINT=endpoints[rank],
        PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
    )
    import paddle

    with pytest.raises(ss.InputError, match="init_parallel_env"):
        resolve("paddle")
    paddle.distributed.init_parallel_env()
    return over("paddle")


@pytest.mark.frameworks
def test_two_paddle_processes():
    outcomes = run_ranks(over_paddle, 2, init=False, ports=[free_port(), free_port()])
    assert outcomes.values == [expected(rank, 2) for rank in range(2)]


def arrays_of(framework, dtype):
    """Scores for which accuracy is 2/3, and a pair of series whose squared errors are 0.25, 4 and 0."""
    if framework == "paddle":
        import paddle

        def floats(values):
            tensor = paddle.to_tensor(values).astype(dtype)
            tensor.stop_gradient = False
            return tensor

        integers = paddle.to_tensor
    else:
        import tensorflow as tf

        def floats(values):
            tensor = tf.cast(tf.constant(values), dtype)
            return tf.Variable(tensor) if framework == "tensorflow variable" else tensor

        integers = tf.constant
    scores = floats([[-1.5, 2.0], [0.5, -3.0], [-2.0, -1.0]])
    series = floats([1.5, -2.0, 3.0]), floats([1.0, 0.0, 3.0])
    labels = integers([1, 0, 0])
    evaluator = ss.Evaluator(["accuracy"], comm="local")
    evaluator.add(
        scores,
        labels,
        mask=integers([True, True, False]),
        weight=floats([1.0, 2.0, 3.0]),
        ids=integers([4, 5, 6]),
    )
    return [
        score("accuracy", scores, labels),
        score("mse", *series),
        evaluator.compute()["accuracy"],
    ]


def score(name, prediction, target):
    evaluator = ss.Evaluator([name], comm="local")
    evaluator.add(prediction, target)
    return evaluator.compute()[name]


def arrays_in_every_dtype(frameworks):
    return [
        arrays_of(name, dtype)
        for name in frameworks
        for dtype in ("bfloat16", "float16", "float32", "float64")
    ]


@pytest.mark.frameworks
@pytest.mark.parametrize("frameworks", [["paddle"], ["tensorflow", "tensorflow variable"]])
def test_a_frameworks_arrays_are_inputs_in_every_float_dtype(frameworks):
    # In a process of their own, as the two libraries bring different builds of the same C++ dependencies.
    (scores,) = run_ranks(arrays_in_every_dtype, 1, init=False, frameworks=frameworks).values
    np.testing.assert_array_equal(scores, [[2 / 3, 4.25 / 3, 1.0]] * 4 * len(frameworks))

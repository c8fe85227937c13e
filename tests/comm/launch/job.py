"""One evaluation that every launcher runs, and the scores that it must give."""

import os
import socket
import sys

import numpy as np

import samescore as ss

COUNT = 1043
METRICS = ["mse", "mae", "r2", "pearson", "spearman"]


def samples():
    """Values near 1e6, where a sum in any other order would differ in its last bits."""
    generator = np.random.default_rng(0)
    target = 1e6 + generator.normal(size=COUNT)
    return target + generator.normal(size=COUNT), target


def bits(result):
    return {"count": result.count} | {key: float(result[key]).hex() for key in METRICS}


def computed(comm, rank, size):
    """Through `compute`, on uneven shards."""
    prediction, target = samples()
    mine = np.arange(COUNT) ** 2 % 11 % size == rank
    evaluator = ss.Evaluator(METRICS, size=COUNT, comm=comm)
    evaluator.add(prediction[mine], target[mine])
    return bits(evaluator.compute())


def evaluated(model=lambda batch: batch, comm=None):
    return bits(
        ss.evaluate(
            model, list(zip(*samples(), strict=True)), METRICS, batch_size=16, comm=comm, progress=False
        )
    )


def alone():
    return computed("local", 0, 1)


def run():
    from samescore._comm import has_heartbeat, resolve

    world = ss.init()
    return {
        "scores": [evaluated(), computed(None, world.rank, world.size)],
        "launcher": world.launcher,
        "place": [socket.gethostname(), world.local_rank, os.environ.get("CUDA_VISIBLE_DEVICES")],
        "transport": resolve(None).name,
        "heartbeat": has_heartbeat(resolve(None)),
    }


def run_with_torch():
    import torch  # noqa: F401

    return run()


def run_with_mpi4py():
    from mpi4py import MPI  # noqa: F401

    return run()


def run_without_mpi4py():
    sys.modules["mpi4py"] = None
    return run()

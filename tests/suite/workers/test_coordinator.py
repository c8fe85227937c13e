"""The coordinator, with an executor that starts no process."""

from pathlib import Path
from unittest import mock

import pytest

from samescore._suite.executors.executor import Executor, Status, Worker
from samescore._suite.folder import WorkFolder
from samescore._suite.jobs import Job, Workload
from samescore._suite.workers.coordinator import Coordinator
from samescore._suite.workers.queue import WorkQueue


def workload(title, batches, gpus=1):
    job = Job("predict", title, "d", [[row] for row in range(batches)], lambda rows: {"rows": rows}, None)
    job.key_by(title)
    return Workload(title, {}, gpus, [job])


def started_in_three_polls(tmp_path, first, later, gpus):
    """The titles of the workers that start on so many GPUs, if each claims all batches and keeps running."""
    started = []

    def start(title, commands, needs):
        for *_, folder, _device, name, _index, _count in (command.argv for command in commands):
            list(WorkQueue(Path(folder)).claims(name, 0, 1))
            started.append((title, needs.gpus))
        return [mock.Mock(Worker, status=lambda: Status("running")) for _ in commands]

    def room(needs):
        return min(1, (gpus - sum(count for _, count in started)) // needs.gpus)

    coordinator = Coordinator(mock.Mock(Executor, start=start, room=room), "cpu", 1)
    tick = mock.Mock(side_effect=[None, None, KeyboardInterrupt])
    with pytest.raises(KeyboardInterrupt):
        coordinator.run(first, WorkFolder(tmp_path, is_kept=True), tick, lambda: later)
    return [title for title, _ in started]


def test_no_worker_starts_for_batches_that_another_holds(tmp_path):
    assert started_in_three_polls(tmp_path, [workload("engine", 4)], [], gpus=8) == ["engine"]


@pytest.mark.parametrize(("needed", "expected"), [(1, ["a", "b", "scorer"]), (3, ["b"]), (2, ["b", "a"])])
def test_a_scorer_gets_only_the_gpus_that_no_model_waits_for(tmp_path, needed, expected):
    models = [workload("a", 1), workload("b", 1, needed)]
    assert started_in_three_polls(tmp_path, models, [workload("scorer", 1)], gpus=3) == expected


def test_a_scorer_leaves_a_free_gpu_to_a_model_that_waits_for_two(tmp_path):
    models = [workload("a", 1, 2), workload("b", 1, 2)]
    assert started_in_three_polls(tmp_path, models, [workload("scorer", 1)], gpus=3) == ["a"]

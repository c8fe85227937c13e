import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import psutil
import pytest

from samescore._comm import current_world, exchange, init, resolve
from samescore._comm.startup import rendezvous, start
from samescore._errors import DeviceError, InputError, RankError
from tests.comm import cases
from tests.ranks import clean_environment, free_port, run_ranks


@pytest.fixture(autouse=True)
def _no_world(monkeypatch):
    monkeypatch.setattr(os, "environ", clean_environment())
    start._shut_down()
    yield
    start._shut_down()


def test_one_process_needs_no_launcher_and_a_second_call_changes_nothing():
    world = init(device="cpu")
    assert (world.rank, world.size, world.local_rank, world.device, world.launcher) == (
        0,
        1,
        0,
        "cpu",
        "local",
    )
    assert 0 <= world.loader_workers < os.cpu_count()
    assert init() is world is current_world()


def test_an_allotted_gpu_that_cannot_be_used_is_never_passed_over_in_silence():
    os.environ["CUDA_VISIBLE_DEVICES"] = "GPU-0000"
    with pytest.raises(DeviceError, match="cuda cannot be used"):
        init(device="cuda")
    assert current_world() is None
    with pytest.warns(RuntimeWarning, match="A GPU was allotted"):
        assert not init().device.startswith("cuda")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "GPU-0000"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"init_method": "udp://host:1"}, "must be env://"),
        ({"init_method": "tcp://host", "rank": 0, "size": 2}, "a host and a port"),
        ({"init_method": "file://relative", "rank": 0, "size": 2}, "absolute path"),
        ({"init_method": "tcp://127.0.0.1:1"}, "Pass rank= and size="),
        ({"rank": 2, "size": 2}, "rank= is 2, but size= allows only 0 to 1"),
        ({"rank": 1}, "size="),
        ({"rank": 0, "size": 2}, "MASTER_ADDR is not set"),
        ({"timeout": 0}, "positive"),
        ({"device": "gpu"}, "unknown"),
    ],
)
def test_arguments_that_cannot_work_are_refused_before_any_wait(arguments, words):
    with pytest.raises(InputError, match=words):
        init(**arguments)


def test_arguments_win_over_the_launcher_which_supplies_the_rest():
    env = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "MASTER_ADDR": "head", "MASTER_PORT": "99"}

    def planned(*arguments):
        launch, path = rendezvous.plan(env, *arguments)
        return launch.rank, launch.size, launch.local_rank, launch.address, launch.port, path

    assert planned("env://", 5, 8) == (5, 8, 1, "head", 99, None)
    assert planned(None, 2, None) == (2, 8, None, "head", 99, None)
    assert planned("tcp://[::1]:7?rank=1&world_size=2", None, None) == (1, 2, None, "::1", 7, None)
    assert planned("file:///a%20b", None, None)[-1] == "/a b"


def test_a_port_in_use_is_an_error_with_a_remedy():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(RankError, match="Set MASTER_PORT"):
        init(init_method=f"tcp://127.0.0.1:{taken.getsockname()[1]}", rank=0, size=2)


def test_ranks_that_were_never_connected_are_told_so():
    code = "from samescore._comm import resolve; print(resolve(None).size)"
    env = clean_environment(RANK="0", WORLD_SIZE="2")
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=60)
    assert done.stdout == "1\n"
    assert "Call samescore.init() first" in done.stderr


def on_pretended_gpus(uuids):
    """The calls that `init` makes, where the host has GPUs with these UUIDs. The group itself is always gloo."""
    import torch
    import torch.distributed as dist

    calls, start_group = [], dist.init_process_group

    def record_group(backend, device_id=None, **options):
        calls.append(f"{backend} on {device_id}")
        with mock.patch.object(torch.cuda, "is_available", return_value=False):
            start_group("gloo", **options)

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: len(uuids),
        "set_device": lambda index: calls.append(f"bind {index}"),
        "get_device_properties": lambda index: mock.Mock(uuid=uuids[index]),
    }
    with mock.patch.multiple(torch.cuda, **cuda), mock.patch.object(dist, "init_process_group", record_group):
        world = init()
    dist.barrier()
    dist.destroy_process_group()
    return [world.device, *calls]


def every_method(folder, port):
    import torch
    import torch.distributed as dist

    rank, seen = int(os.environ["RANK"]), {}
    try:
        init(device="cuda:99" if rank else "cpu")
    except (DeviceError, RankError) as error:
        seen["device"] = f"{type(error).__name__}: {error}"
    seen["own GPUs"], seen["shared GPU"] = on_pretended_gpus("ab"), on_pretended_gpus("a")
    for method in ("env://", f"tcp://127.0.0.1:{port}", f"file://{folder}/store"):
        world = init(init_method=method, rank=rank, size=2, device="cpu")
        total = torch.ones(1)
        dist.all_reduce(total)
        listening = {c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"}
        seen[method[:3]] = [world.rank, total.item(), cases.attempt(resolve(None), lambda: b"."), *listening]
        try:
            init(rank=1 - rank)
        except InputError as error:
            seen["again"] = str(error)
        dist.barrier()
        dist.destroy_process_group()
        os.environ["RANK"] = "7"  # The arguments must win.
    os.environ["RANK"] = str(rank)
    dist.init_process_group("gloo")  # on the port that init used
    dist.barrier()
    return seen


@pytest.fixture(scope="module")
def starts(tmp_path_factory):
    return run_ranks(
        every_method, 2, init=False, folder=str(tmp_path_factory.mktemp("store")), port=free_port()
    )


def test_each_init_method_starts_a_group_that_listens_on_loopback_only(starts):
    for rank, seen in enumerate(starts.values):
        assert seen["env"] == seen["tcp"] == seen["fil"] == [rank, 2, ".,.", "127.0.0.1"]
        assert "a second call cannot change that" in seen["again"]


def test_a_device_that_one_rank_lacks_is_an_error_on_all_and_init_can_be_tried_again(starts):
    assert starts.values[0]["device"].startswith("RankError: rank 1 failed with DeviceError")
    assert starts.values[1]["device"].startswith("DeviceError")


def test_the_gpu_is_bound_before_the_group_starts_and_a_shared_one_means_gloo(starts):
    for rank, seen in enumerate(starts.values):
        assert seen["own GPUs"] == [f"cuda:{rank}", f"bind {rank}", "cpu:gloo,cuda:nccl on None"]
        assert seen["shared GPU"] == ["cuda:0", "bind 0", "gloo on None"]
    assert "rank 0 and rank 1 share a GPU" in starts[0].stderr


def start_without(absent, other_job=False):
    start._LEAST_PATIENCE = 0
    if os.environ["RANK"] == str(absent):
        if not other_job:
            return
        os.environ["WORLD_SIZE"] = "4"
    init(timeout=2)
    exchange(resolve(None), bytes, b"".join, deadline=10)


def test_a_rank_that_never_starts_is_named_and_another_job_is_not_let_in():
    with ThreadPoolExecutor() as pool:
        first, last, foreign = pool.map(
            lambda options: run_ranks(start_without, 3, init=False, transport="sockets", **options).errors,
            [{"absent": 0}, {"absent": 2}, {"absent": 2, "other_job": True}],
        )
    assert all(error.startswith("RankError: rank 0 did not answer at 127.0.0.1:") for error in first[1:])
    assert all("waiting for rank 2 to join" in error for error in last[:2] + foreign[:2])
    assert "another job" in foreign[2]


@pytest.mark.slow
@pytest.mark.parametrize("absent", [0, 2])
def test_a_rank_that_never_starts_is_named_by_ranks_with_torch(absent):
    errors = run_ranks(start_with_torch_without, 3, init=False, absent=absent).errors
    assert all(error.startswith("RankError") and f"rank {absent}" in error for error in errors if error)
    assert [error is None for error in errors] == [rank == absent for rank in range(3)]


def start_with_torch_without(absent):
    import torch.distributed as dist

    # The ranks take unequal times to import torch, so they line up before the short wait under test.
    dist.init_process_group("gloo")
    port = exchange(resolve(None), bytes, lambda _: b"%d" % free_port(), deadline=60)
    dist.destroy_process_group()
    os.environ["MASTER_PORT"] = port.decode()
    start_without(absent)


def test_a_port_that_never_answers_is_given_up():
    code = (
        "import socket; from samescore._comm.startup import rendezvous as r\n"
        "server = socket.create_server(('127.0.0.1', 0))\n"
        "r.open_store(r.plan({}, f'tcp://127.0.0.1:{server.getsockname()[1]}', 1, 2)[0], None, 1)"
    )
    ran = subprocess.run(
        [sys.executable, "-c", code], env=clean_environment(), capture_output=True, text=True, timeout=200
    )
    assert "accepted the connection, but did not answer within 1 s" in ran.stderr

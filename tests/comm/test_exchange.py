import queue
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from samescore._comm import Communicator, check_peers, exchange, has_heartbeat, init, resolve
from samescore._errors import InputError
from tests.comm import cases
from tests.ranks import run_ranks


class Queues(Communicator):
    """A user's transport, between threads."""

    def __init__(self, rank, up, down):
        self.rank, self.size, self.up, self.down, self.calls = rank, len(up), up, down, 0

    def gather(self, data):
        self.calls += 1
        self.up[self.rank].put(data)
        return None if self.rank else [box.get() for box in self.up]

    def broadcast(self, data):
        self.calls += 1
        for box in () if self.rank else self.down:
            box.put(data)
        return self.down[self.rank].get()


def on_threads(function, size):
    up, down = ([queue.SimpleQueue() for _ in range(size)] for _ in range(2))
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(function, [resolve(Queues(rank, up, down)) for rank in range(size)]))


def test_a_users_communicator_carries_results_and_errors(monkeypatch):
    # The threads share this setting, and `play` changes it.
    monkeypatch.setattr(cases.arrays, "CHUNK", cases.arrays.CHUNK)
    assert on_threads(cases.play, 3) == [cases.expected(rank, 3) for rank in range(3)]


def test_an_exchange_makes_three_calls_and_one_process_none():
    def calls(comm):
        exchange(comm, bytes, b"".join, deadline=10)
        return comm.calls

    assert (on_threads(calls, 4), on_threads(calls, 1)) == ([3] * 4, [0])


def test_the_deadline_does_not_count_work():
    def slowly(*_):
        time.sleep(0.8)
        return b"done"

    assert on_threads(lambda comm: exchange(comm, slowly, slowly, deadline=0.6), 2) == [b"done"] * 2


def alone_on_a_users_communicator():
    boxes = [queue.SimpleQueue(), queue.SimpleQueue()]
    comm = Queues(0, boxes, boxes)
    return [cases.attempt(comm, bytes, deadline=0.2) for _ in range(2)]


def test_a_deadline_ends_a_blocked_call_of_a_users_communicator_and_the_process_still_exits():
    first, second = run_ranks(alone_on_a_users_communicator, 1, transport="sockets", limit=15).values[0]
    assert first.startswith("RankError: Gave up after 0.2 s of waiting for rank 1.")
    assert second.startswith("RankError: The ranks are out of step")


@pytest.mark.parametrize(
    ("comm", "words"),
    [("jaxx", "Did you mean 'jax'"), (3, "comm is a int"), (Queues(2, [0, 0], []), "rank=2")],
)
def test_what_is_no_communicator_is_refused(comm, words):
    with pytest.raises(InputError, match=words):
        resolve(comm)


def until_a_peer_fails(comm):
    def work():
        if comm.rank == 1:
            raise OSError("disk full")
        for _ in range(6000):
            check_peers(comm)
            time.sleep(0.01)
        raise AssertionError("worked on for nothing")

    return cases.attempt(comm, work)


def whole_world():
    comm = resolve(None)
    return [comm.name, has_heartbeat(comm), until_a_peer_fails(comm), cases.play(comm)]


def expected_of_world(name, heartbeat):
    failures = ["RankError: rank 1 failed with OSError: disk full"] * 3
    failures[1] = "OSError: disk full"
    return [[name, heartbeat, failures[rank], cases.expected(rank, 3)] for rank in range(3)]


def test_ranks_without_torch_talk_over_sockets():
    assert run_ranks(whole_world, 3, transport="sockets").values == expected_of_world("sockets", True)


def in_a_group_of_the_users():
    import torch.distributed as dist

    def in_subgroup(ranks, **options):
        group = dist.new_group(ranks, **options)
        try:
            return cases.play(resolve(group))
        except InputError as error:
            return str(error)

    seen = {"before": whole_world(), "subgroup before": in_subgroup([1, 2])}
    lonely = dist.new_group([0, 1, 2])
    if dist.get_rank() != 1:
        seen["absent"] = cases.attempt(resolve(lonely), bytes, deadline=1)
    dist.barrier(lonely)
    if dist.get_rank() == 1:
        seen["absent"] = cases.attempt(resolve(lonely), bytes)
    world = init()
    seen["world"] = [world.rank, world.size, world.local_rank, init() is world]
    return seen | {"after": whole_world(), "subgroup after": in_subgroup([0, 2], backend="cpu:gloo")}


@pytest.fixture(scope="module")
def gloo():
    values = run_ranks(in_a_group_of_the_users, 3, init="torch").values
    return {key: [seen[key] for seen in values] for key in values[0]}


@pytest.mark.slow
def test_a_gloo_group_works_without_init(gloo):
    assert gloo["before"] == expected_of_world("gloo", False)


def test_init_adopts_the_group_and_adds_a_heartbeat(gloo):
    assert gloo["world"] == [[rank, 3, rank, True] for rank in range(3)]
    assert gloo["after"] == expected_of_world("gloo", True)


@pytest.mark.parametrize(("key", "members"), [("subgroup before", [1, 2]), ("subgroup after", [0, 2])])
def test_a_subgroup_names_ranks_as_the_whole_job_does(gloo, key, members):
    (outsider,) = {0, 1, 2} - set(members)
    assert [gloo[key][rank] for rank in members] == [cases.expected(rank, 2, members) for rank in range(2)]
    assert "this rank is not in" in gloo[key][outsider]


def test_the_absent_rank_is_named_without_init_and_learns_it_when_it_comes(gloo):
    for error in gloo["absent"]:
        assert error.startswith("RankError: Gave up after 1 s of waiting for rank 1. ")


def over_two_gibibytes():
    comm = resolve(None)
    gathered = comm.gather(b"abc" * (2**10 * 699051) if comm.rank else b"")
    reply = comm.broadcast(gathered and gathered.pop())
    return len(reply), zlib.crc32(reply)


@pytest.mark.slow
def test_a_message_over_two_gibibytes_arrives_whole():
    checksum = 0
    for _ in range(2**10):
        checksum = zlib.crc32(b"abc" * 699051, checksum)
    assert run_ranks(over_two_gibibytes, 2, limit=300).values == [[2**31 + 2**10, checksum]] * 2

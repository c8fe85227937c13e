"""What keeps the work of an exchange linear in the number of ranks."""

import json
import os
import socket
import threading
from dataclasses import replace

import numpy as np
import pytest

import samescore as ss
from benchmarks import scale
from benchmarks.simulation import simulate
from samescore._comm.failure import Failure
from samescore._comm.liveness import watchdog
from samescore._comm.liveness.barrier import StoreBarrier
from samescore._comm.transports import arrays


@pytest.mark.parametrize(
    ("workload", "size"),
    [
        *((workload, 32) for workload in (scale.AUROC, scale.TICKED, scale.KEPT)),
        pytest.param(scale.IMAGENET, 1024, marks=pytest.mark.slow),
    ],
    ids=lambda value: getattr(value, "title", value),
)
def test_many_ranks_give_the_bits_of_one_pass_and_only_rank_0_gets_rows(workload, size, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", 100_000)
    exchange = scale.merged(replace(workload, count=50 * size), size)
    assert exchange.result.count == 50 * size
    assert exchange.sent < 6000
    assert exchange.received < (150_000 if "confusion" in exchange.result else 1000)


def test_a_rank_sends_its_own_ids_and_not_a_bit_for_everyones():
    # Five bytes for each of 4,096 ids and the sum, where the whole roll has 65,536 bytes.
    assert scale.merged(replace(scale.TICKED, count=2**19), 128).sent < 5 * 4096 + 2000


def test_an_id_that_two_of_many_ranks_hold_is_named():
    def fill(comm):
        evaluator = ss.Evaluator("mean", size=100_000, keep_samples=False, comm=comm)
        evaluator.add([1.0, 2.0], ids=[comm.rank, 70_003 if comm.rank in (1, 3) else 99_999 - comm.rank])
        return evaluator

    with pytest.raises(ss.CoverageError, match=r"1 of the ids came twice \(the first is 70003\)"):
        simulate(fill, 4)


def test_rank_0_holds_the_rows_twice_at_most(monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", 2**18)
    scale.merged(replace(scale.AUROC, count=100), 2)  # Loading the kernels takes memory too.
    exchange = scale.merged(replace(scale.AUROC, count=2_000_000), 16)
    assert exchange.peak < 2.2 * 16 * exchange.sent


def test_a_transport_that_pads_keeps_each_call_within_the_chunk(monkeypatch):
    class Padded(arrays.EvenTransport):
        rank, size, broadcast_piece = 0, 50, None

        def all_gather(self, piece):
            calls.append(self.size * len(piece))
            return [piece] + [np.zeros_like(piece)] * (self.size - 1)

        gather_even = all_gather

    calls, message = [], os.urandom(5000)
    monkeypatch.setattr(arrays, "CHUNK", 1000)
    assert Padded().gather(message) == [message] + [b""] * 49
    assert max(calls) == 1000


def test_the_hub_tells_of_many_exits_in_one_line():
    size = 100
    pairs = [socket.socketpair() for _ in range(size)]
    ends, (own, *peers) = [pair[0] for pair in pairs], [pair[1].detach() for pair in pairs]
    for rank in range(2, size):
        ends[rank].sendall(json.dumps(["gone", [rank], "has exited", {"world": 1}]).encode() + b"\n")
    hub = watchdog._Watchdog(os.getppid(), 0, 60, 60, own, peers)
    thread = threading.Thread(target=hub.run)
    thread.start()
    try:
        ends[1].settimeout(60)
        with ends[1].makefile() as lines:
            kind, ranks, *rest = json.loads(next(line for line in lines if line.strip()))
    finally:
        for end in ends:
            end.close()
        thread.join()
    assert (kind, sorted(ranks), rest) == ("gone", list(range(2, size)), ["has exited", {"world": 1}])


def test_a_rank_that_polls_a_store_reads_a_count_and_not_all_names():
    import torch.distributed as dist

    class Store:
        def __getattr__(self, name):
            return getattr(store, name)

        def get(self, key):
            read.append(store.get(key))
            return read[-1]

    size, store, read = 100_000, dist.HashStore(), []
    store.set("samescore/1/0", str(size - 2))
    store.set("samescore/1/0/names", "".join(f"{rank} " for rank in range(2, size)))
    first, second = (StoreBarrier(Store(), rank, range(size)) for rank in range(2))
    arrivals = first.open("0")
    first.arrive("0", None)
    second.open("0")
    second.arrive("0", Failure(1, "OSError", "disk full"))
    while not arrivals.everyone:
        assert arrivals.changed.wait(60)
    for barrier in (first, second):
        barrier.close("0")
    assert arrivals.failure == Failure(1, "OSError", "disk full")
    assert max(map(len, read)) < 100


@pytest.mark.slow
def test_the_report_runs_at_a_small_size():
    lines = [
        *scale.merges([(replace(scale.AUROC, count=1000), 3)]),
        *scale.growths(
            [(replace(each, count=max(each.count // 5000, 1)), rows) for each, rows in scale.GROWTHS]
        ),
        *scale.overheads(images=2, side=32, rows=100, rounds=1),
    ]
    assert sum("ms |" in line for line in lines) == 1 + len(scale.GROWTHS) + 3


@pytest.mark.parametrize("spread", [1, 2, 2**56])
def test_ids_are_put_in_order_whether_or_not_they_fill_a_range(spread):
    ids = np.random.default_rng(0).integers(-100, 100, 500)
    evaluator = ss.Evaluator("mean")
    evaluator.add(ids / 2, ids=ids * spread)
    kept = evaluator.compute().per_sample()
    assert kept["id"].tolist() == (np.unique(ids) * spread).tolist()
    assert kept["mean"].tolist() == (np.unique(ids) / 2).tolist()

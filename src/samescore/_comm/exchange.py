"""How ranks talk: all contribute, rank 0 combines, and all get the outcome or an error."""

import contextlib
import zlib
from collections.abc import Callable

from samescore._comm.collective import Collective, history_of
from samescore._comm.communicator import Communicator
from samescore._comm.failure import Failure
from samescore._errors import InputError

_OK, _FAILED, _SHARED, _DEFLATED = b"\0", b"\1", b"\2", b"\3"
# A reply is deflated once, and sent once for each rank. Longer ones hold samples, which take long and gain little.
_WORTH_DEFLATING = range(2**10, 2**24)


def exchange(
    comm: Communicator,
    contribute: Callable[[], bytes],
    combine: Callable[[list[bytes]], bytes],
    *,
    deadline: float,
) -> bytes:
    """Run `contribute` on every rank and `combine` on rank 0, and return what that gives on every rank.

    If `contribute` raises, that rank raises its own exception, and the others a `RankError` with its number
    and message, whose `__cause__` is the original if that was a `SameScoreError`. A `SameScoreError` from
    `combine` is raised on every rank. The next exchange works after either.

    A rank waits for the others for `deadline` seconds, counted from the end of its own contribution. After a
    missed deadline or a lost rank, the ranks are out of step, and every later exchange fails at once.

    `combine` may empty its list as it reads, which frees the messages.

    >>> from samescore._comm import resolve
    >>> exchange(resolve("local"), lambda: b"state", b"+".join, deadline=60)
    b'state'
    """
    if comm.size == 1:
        return combine([contribute()])
    with Collective(comm, deadline) as collective:
        try:
            with collective.at_work():
                message = _OK + contribute()
        except Exception as error:
            collective.blame_peer_for(error)
            failure = Failure.of(error, collective.own_number)
            if not collective.report_failure(failure):
                # This rank's own error says more than any that the attempt to pass it on may meet.
                with contextlib.suppress(Exception):
                    _gather_and_broadcast(collective, _FAILED + failure.encode().encode(), combine)
            raise
        collective.await_all()
        return _gather_and_broadcast(collective, message, combine)


def check_peers(comm: Communicator) -> None:
    """Inside `contribute`, raise `RankError` if a peer has failed, died or frozen. Nearly free."""
    if comm.size > 1 and (collectives := history_of(comm).open):
        collectives[-1].check()


def has_heartbeat(comm: Communicator) -> bool:
    """Whether a dead or frozen peer would be noticed, so that a living one needs no deadline."""
    return comm.size == 1 or history_of(comm).watched


def _gather_and_broadcast(
    collective: Collective, message: bytes, combine: Callable[[list[bytes]], bytes]
) -> bytes:
    messages = collective.gather(message)
    if collective.comm.rank == 0:
        try:
            reply = _reply(messages, collective.comm.size, combine)
        except Exception as error:
            collective.broadcast(_SHARED + Failure.of(error, collective.own_number).encode().encode())
            raise
        collective.broadcast(_DEFLATED + zlib.compress(reply, 1) if len(reply) in _WORTH_DEFLATING else reply)
    else:
        reply = collective.broadcast(None)
        if reply[:1] == _DEFLATED:
            reply = zlib.decompress(reply[1:])
    status, body = reply[:1], reply[1:]
    if status == _OK:
        return body
    failure = Failure.decode(body)
    raise (status == _SHARED and failure.rebuilt()) or failure.for_peers()


def _reply(messages: list[bytes] | None, size: int, combine: Callable[[list[bytes]], bytes]) -> bytes:
    if messages is None or len(messages) != size:
        came = "None" if messages is None else f"{len(messages)} messages"
        raise InputError(
            f"The communicator's gather gave rank 0 {came}, but must give one for each of {size} ranks."
        )
    # In place, so that rank 0 never holds every message twice.
    for rank in range(size):
        if messages[rank][:1] != _OK:
            return bytes(messages[rank])
        messages[rank] = bytes(messages[rank][1:])
    return _OK + combine(messages)

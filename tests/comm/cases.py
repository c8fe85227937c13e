"""What every transport must do, as one function that the ranks run together."""

import hashlib

from samescore._comm import check_peers, exchange
from samescore._comm.transports import arrays
from samescore._errors import CoverageError, InputError


def attempt(comm, contribute, combine=b",".join, deadline=60):
    """An exchange's outcome as text."""
    try:
        return exchange(comm, contribute, combine, deadline=deadline).decode()
    except Exception as error:
        cause = f" <- {type(error.__cause__).__name__}" if error.__cause__ else ""
        return f"{type(error).__name__}: {error}{cause}"


def message(rank):
    """Uneven, empty on rank 1, and with every value of a byte."""
    return bytes(range(256)) * [9, 0, 4][rank % 3] + b"!" * (rank != 1)


def play(comm):
    def name():
        check_peers(comm)
        return b"%d" % comm.rank

    def failing(error, rank=None):
        def step(*_):
            if rank in (None, comm.rank):
                raise error
            return name()

        return step

    last = comm.size - 1
    seen = {"plain": attempt(comm, name), "empty": attempt(comm, bytes, b"".join)}
    seen["last fails"] = attempt(comm, failing(KeyError("naïve"), last))
    seen["first fails"] = attempt(comm, failing(InputError("bad row"), 0))
    seen["combine refuses"] = attempt(comm, name, failing(CoverageError("a gap")))
    seen["combine crashes"] = attempt(comm, name, failing(ZeroDivisionError("oops")))
    seen["nested"] = attempt(comm, lambda: attempt(comm, name, b"+".join).encode())
    # Small pieces put the cutting and joining of messages over 2 GiB to work.
    arrays.CHUNK, chunk = 1000, arrays.CHUNK
    whole = exchange(comm, lambda: message(comm.rank), b"|".join, deadline=60)
    arrays.CHUNK = chunk
    return seen | {"pieces": hashlib.sha256(whole).hexdigest(), "afterwards": attempt(comm, name)}


def expected(rank, size, numbers=None):
    """What `play` must return. `numbers` are the ranks' numbers in the whole job."""
    first, *_, last = numbers or range(size)
    names = [str(number) for number in range(size)]
    return {
        "plain": ",".join(names),
        "empty": "",
        "last fails": "KeyError: 'naïve'"
        if rank == size - 1
        else f"RankError: rank {last} failed with KeyError: 'naïve'",
        "first fails": f"RankError: rank {first} failed with InputError: bad row <- InputError"
        if rank
        else "InputError: bad row",
        "combine refuses": "CoverageError: a gap",
        "combine crashes": f"RankError: rank {first} failed with ZeroDivisionError: oops"
        if rank
        else "ZeroDivisionError: oops",
        "nested": ",".join(["+".join(names)] * size),
        "pieces": hashlib.sha256(b"|".join(map(message, range(size)))).hexdigest(),
        "afterwards": ",".join(names),
    }

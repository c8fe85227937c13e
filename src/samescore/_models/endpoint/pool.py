"""Requests in flight, shared by all batches, and the answers that have been paid for."""

import contextlib
import json
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from samescore._errors import RowError, SameScoreError
from samescore._models.backend import hashed
from samescore._store.writing import atomically

#: From a request's body, and an event that says to give up, to the answer as JSON data.
Ask = Callable[[dict[str, Any], threading.Event], Any]


class RefusedError(Exception):
    """The server will not answer this request, though it may answer others. The message continues "the sample"."""


class _Outage(threading.Event):
    """Set when the server fails in a way that all waiting requests would meet."""

    error: Exception


class RequestPool:
    """First come, first served. Its threads are daemons, so that a request in flight never holds up an exit."""

    def __init__(self, concurrency: int, folder: Path | None) -> None:
        self._idle, self._folder, self._outage = 2 * concurrency, folder, _Outage()
        self._waiting: deque[tuple[Future[Any], Ask, dict[str, Any], int | None, _Outage]] = deque()
        self._lock, self._slots = threading.Lock(), threading.Semaphore(concurrency)
        _pools.add(self)

    def answers(
        self, ask: Ask, requests: Sequence[tuple[int, dict[str, Any]]], seeds: Sequence[int] | None = None
    ) -> list[Any]:
        """The answer to each (row, body). A refusal is raised only when all the other answers are in and saved.

        The rows' `seeds` keep apart the saved answers of repeats, whose bodies are equal if `extra_body` sets the seed.
        """
        outage, futures = self._outage, [Future[Any]() for _ in requests]
        with self._lock:
            self._waiting += [
                (each, ask, body, seeds[row] if seeds else None, outage)
                for each, (row, body) in zip(futures, requests, strict=True)
            ]
            for _ in range(min(self._idle, len(requests))):
                self._idle -= 1
                threading.Thread(target=self._work, daemon=True).start()
        try:
            wait(futures)
        except BaseException:  # Ctrl-C.
            self.cancel()
            raise
        if outage.is_set():
            raise outage.error
        for (row, _), future in zip(requests, futures, strict=True):
            if error := future.exception():
                raise RowError("prompt", row, str(error))
        return [future.result() for future in futures]

    def cancel(self) -> None:
        self._fail(self._outage, SameScoreError("The requests were cancelled."))

    def _work(self) -> None:
        while True:
            with self._slots:
                with self._lock:
                    if not self._waiting:
                        self._idle += 1
                        return
                    future, ask, body, seed, outage = self._waiting.popleft()
                file = self._folder and self._folder / f"{hashed(body, seed)}.json"
                answer, is_new = None, False
                with self._failing(future, outage):
                    if not outage.is_set() and (answer := _saved(file)) is None:
                        answer, is_new = ask(body, outage), True
            # Another thread has the slot by now, so a slow disk holds up no request.
            with self._failing(future, outage):
                if file and is_new:
                    with atomically(file, durable=False) as stream:
                        stream.write(json.dumps(answer).encode())
            if not future.done():
                future.set_result(answer)

    @contextlib.contextmanager
    def _failing(self, future: Future[Any], outage: _Outage) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, RefusedError):
                self._fail(outage, error)
            future.set_exception(error)

    def _fail(self, outage: _Outage, error: Exception) -> None:
        """A later batch tries the server again."""
        with self._lock:
            if not outage.is_set():
                outage.error, self._outage = error, _Outage()
                outage.set()


def _saved(file: Path | None) -> Any:
    with contextlib.suppress(OSError, ValueError):  # Not yet asked, or cut short by a power cut.
        return file and json.loads(file.read_bytes())
    return None


_pools: weakref.WeakSet[RequestPool] = weakref.WeakSet()


def cancel_requests() -> None:
    """Send none of the requests that any endpoint of this process has waiting."""
    for pool in list(_pools):
        pool.cancel()

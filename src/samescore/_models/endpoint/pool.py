"""Requests in flight, shared by all batches, and the answers that have been paid for."""

import contextlib
import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from samescore._errors import RowError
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
    def __init__(self, concurrency: int, folder: Path | None) -> None:
        self._threads, self._folder, self._outage = ThreadPoolExecutor(concurrency), folder, _Outage()

    def answers(self, ask: Ask, requests: Sequence[tuple[int, dict[str, Any]]]) -> list[Any]:
        """The answer to each (row, body). A refusal is raised only when all the other answers are in and saved."""
        outage = self._outage
        futures = [self._threads.submit(self._answer, ask, body, outage) for _, body in requests]
        try:
            wait(futures)
        except BaseException:  # Ctrl-C.
            self._fail(outage, InterruptedError())
            raise
        if outage.is_set():
            raise outage.error
        for (row, _), future in zip(requests, futures, strict=True):
            if isinstance(error := future.exception(), RefusedError):
                raise RowError("prompt", row, str(error))
        return [future.result() for future in futures]

    def _answer(self, ask: Ask, body: dict[str, Any], outage: _Outage) -> Any:
        if outage.is_set():
            return None
        file = self._folder and self._folder / f"{hashed(body)}.json"
        if file:
            with contextlib.suppress(OSError, ValueError):  # Not yet asked, or cut short by a power cut.
                return json.loads(file.read_bytes())
        try:
            answer = ask(body, outage)
            if file:
                with atomically(file, durable=False) as stream:
                    stream.write(json.dumps(answer).encode())
        except RefusedError:
            raise
        except Exception as error:
            self._fail(outage, error)
            return None
        return answer

    def _fail(self, outage: _Outage, error: Exception) -> None:
        """A later batch tries the server again."""
        if not outage.is_set():
            outage.error, self._outage = error, _Outage()
            outage.set()

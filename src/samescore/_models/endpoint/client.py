"""JSON over HTTP, with retries. The key goes into one header of requests to one server, and nowhere else."""

import email.utils
import json
import math
import os
import random
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from datetime import UTC
from typing import Any, TypeVar

import httpx

from samescore._cluster.notices import log
from samescore._errors import InputError, SameScoreError
from samescore._models.spec import ModelSpec

Item = TypeVar("Item")
Found = TypeVar("Found")

FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 60.0
#: A server that asks for more has usually run out of quota, and the run can be resumed later.
_LONGEST_RETRY_AFTER_SECONDS = 900.0
_LARGEST_RESPONSE_BYTES = 2**28
_JITTER = random.SystemRandom()


class RefusedError(SameScoreError):
    """The server will not answer this request, though it may answer others."""


class Client:
    def __init__(self, spec: ModelSpec) -> None:
        self.url, self._spec = spec.url, spec
        self._key = _key(spec)
        # It follows no redirect, which would pass the key on.
        self._http = httpx.Client(
            headers={"User-Agent": "samescore"}
            | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            timeout=spec.timeout,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=spec.concurrency),
            verify=ssl.create_default_context(),
        )
        weakref.finalize(self, self._http.close)
        self._thread = threading.local()
        #: A Retry-After holds for all requests.
        self._not_before = 0.0

    def map(self, ask: Callable[[Item], Found], items: Sequence[Item]) -> list[Found]:
        """`ask` of each item, a bounded number at a time. After a failure, no further request is sent."""
        failed, failures = threading.Event(), []

        def guarded(item: Item) -> Found:
            self._thread.failed = failed
            try:
                return ask(item)
            except Exception as error:
                failures.append(error)
                failed.set()
                raise

        pool = ThreadPoolExecutor(self._spec.concurrency)
        try:
            futures = [pool.submit(guarded, item) for item in items]
            wait(futures, return_when=FIRST_EXCEPTION)
        finally:
            failed.set()
            pool.shutdown(wait=False, cancel_futures=True)
        if failures:
            pool.shutdown()  # The next batch's requests must not add to these.
            raise failures[0]
        return [future.result() for future in futures]

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """Within `map`."""
        url, spec, pause = f"{self.url}/{path}", self._spec, 0.0
        for attempt in range(spec.retries + 1):
            self._sleep(pause)
            pause = min(FIRST_PAUSE_SECONDS * 2 ** min(attempt, 20), _LONGEST_PAUSE_SECONDS)
            pause *= _JITTER.uniform(0.5, 1)
            try:
                status, retry_after, content = self._send(url, body)
            except httpx.TimeoutException:
                problem = f"did not answer within the timeout of {spec.timeout:g} s"
            except httpx.RequestError as error:
                problem = f"cannot be reached ({self.quoted(f'{type(error).__name__}: {error}')})"
            else:
                if status not in (408, 409, 425, 429) and (status < 500 or status == 501):
                    return self._parsed(url, status, content)
                problem = f"answered {status} ({self._complaint(content)})"
                if (seconds := seconds_of(retry_after, time.time())) > _LONGEST_RETRY_AFTER_SECONDS:
                    raise SameScoreError(
                        f"{url} {problem}, and asks to wait {seconds:,.0f} s. Run again then."
                    )
                self._not_before = max(self._not_before, time.monotonic() + seconds)
            if attempt < spec.retries:
                log.warning("%s %s. Trying again.", url, problem)
        tries = f"{spec.retries + 1} times" if spec.retries else "once"
        raise SameScoreError(f"{url} {problem}. It was tried {tries}.")

    def quoted(self, text: Any) -> str:
        """Something that the server said, fit to be shown."""
        text = str(text)
        for spelling in (self._key, json.dumps(self._key)[1:-1], self._key.replace("/", "\\/")):
            text = text.replace(spelling, "[key]") if spelling else text
        return "".join(filter(str.isprintable, " ".join(text.split())))[:300].rstrip(".")

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._thread.failed.is_set():
            if (left := max(end, self._not_before) - time.monotonic()) <= 0:
                return
            self._thread.failed.wait(left)
        raise SameScoreError("Another request has failed.")

    def _send(self, url: str, body: dict[str, Any]) -> tuple[int, str | None, bytes]:
        deadline, content = time.monotonic() + self._spec.timeout, bytearray()
        with self._http.stream("POST", url, json=body) as response:
            # The socket's timeout starts anew with every byte, and some servers send spaces while they work.
            for part in response.iter_bytes():
                content += part
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("The response does not end.")
                if len(content) > _LARGEST_RESPONSE_BYTES:
                    raise SameScoreError(
                        f"{url} sends more than {_LARGEST_RESPONSE_BYTES:,} bytes for one sample."
                    )
            return response.status_code, response.headers.get("Retry-After"), bytes(content)

    def _parsed(self, url: str, status: int, content: bytes) -> Any:
        variable = self._spec.key_variable
        if status in (401, 403):  # Its words are left out, since they often repeat a part of the key.
            advice = f"Check the key in {variable}." if self._key else f"Put its key into {variable}."
            raise InputError(f"{url} answered {status}: it refuses access. {advice}")
        if 300 <= status < 400:
            raise InputError(
                f"{url} answered {status}, a redirect. Those are not followed: give the final url."
            )
        if status in (400, 413, 422):
            raise RefusedError(f"was refused by {url} with {status} ({self._complaint(content)}).")
        if status != 200:
            raise InputError(
                f"{url} answered {status} ({self._complaint(content)}). Check the url, which usually ends in /v1, "
                "the model's name, and whether it is served for chat, for completions, or both."
            )
        try:
            return json.loads(content)
        except ValueError:
            raise SameScoreError(f"{url} did not answer in JSON ({self._complaint(content)}).") from None

    def _complaint(self, content: bytes) -> str:
        try:
            said = json.loads(content)
        except ValueError:
            said = content.decode(errors="replace")
        for name in ("error", "detail", "message"):
            said = said.get(name, said) if isinstance(said, dict) else said
        return self.quoted(said) or "with no reason"


def seconds_of(retry_after: str | None, now: float) -> float:
    """
    >>> seconds_of("7", 0), seconds_of("Thu, 01 Jan 1970 00:01:00 GMT", 20), seconds_of("soon", 0)
    (7.0, 40.0, 0.0)
    """
    try:
        seconds = float(retry_after or 0)
    except ValueError:
        try:
            date = email.utils.parsedate_to_datetime(retry_after or "")
        except ValueError:
            return 0.0
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now
    return max(0.0, seconds) if math.isfinite(seconds) else 0.0


def _key(spec: ModelSpec) -> str:
    key = os.environ.get(spec.key_variable, "").strip()
    if not key and spec.key_variable != ModelSpec.key_variable:
        # The name is not repeated: it may be the key itself, put there by mistake.
        raise InputError(f"The environment variable that the key_variable of {spec.path} names is not set.")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise InputError(f"{spec.key_variable} holds a space or a character that no key has.")
    return key

"""JSON over HTTP, with retries. The key goes into one header of requests to one server, and nowhere else."""

import email.utils
import itertools
import json
import math
import os
import random
import re
import ssl
import threading
import time
import weakref
from collections.abc import Mapping
from datetime import UTC
from typing import Any

import httpx

from samescore._cluster.notices import log, say_once
from samescore._errors import InputError, SameScoreError
from samescore._models.endpoint.pool import RefusedError
from samescore._models.spec import ModelSpec

FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 60.0
#: A rate limit usually counts by the minute, so it is waited out for longer, whatever `retries` is.
RATE_LIMIT_SECONDS = 180.0
#: A server that asks for more has usually run out of quota, and the run can be resumed later.
_LONGEST_RETRY_AFTER_SECONDS = 900.0
_LARGEST_RESPONSE_BYTES = 2**28
_JITTER = random.SystemRandom()


class BadRequestError(RefusedError):
    """A status that blames the request."""

    def __init__(self, message: str, response: str) -> None:
        super().__init__(message)
        self._words = set(re.findall(r"\w+", response))

    def names(self, field: str) -> bool:
        """Servers have no common way to say which field they refuse, but each names it."""
        return field in self._words


class Client:
    def __init__(self, spec: ModelSpec) -> None:
        self.url, _, self._query = str(spec.url).partition("?")
        # An engine is our own server on loopback, so it gets no key and no proxy.
        self._spec, self._key = spec, "" if spec.engine else _key(spec)
        # Only Azure's addresses have a query.
        key = {"api-key": self._key} if self._query else {"Authorization": f"Bearer {self._key}"}
        # It follows no redirect, which would pass the key on.
        self._http = httpx.Client(
            headers={"User-Agent": "samescore", **(key if self._key else {})},
            timeout=spec.timeout,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=spec.concurrency),
            trust_env=not spec.engine,
            verify=ssl.create_default_context(),
        )
        weakref.finalize(self, self._http.close)
        #: A Retry-After holds for all requests.
        self._not_before = 0.0
        self._last_answer = -math.inf

    def post(self, path: str, body: dict[str, Any], giving_up: threading.Event) -> Any:
        """Raises a `RefusedError` if the fault is this request's, and a `SameScoreError` if any would fail."""
        url, spec, pause = f"{self.url}/{path}", self._spec, 0.0
        start = time.monotonic()
        for attempt in itertools.count(1):
            self._sleep(pause, giving_up)
            is_limited = False
            try:
                status, headers, content = self._send(url, {"model": spec.path, **body})
            except httpx.TimeoutException:
                problem = f"did not answer within the timeout of {spec.timeout:g} s"
            except httpx.RequestError as error:
                problem = f"cannot be reached ({self.quoted(f'{type(error).__name__}: {error}')})"
            else:
                if status not in (408, 409, 425, 429) and (status < 500 or status == 501):
                    self._last_answer = time.monotonic()
                    return self._parsed(url, status, content)
                problem, is_limited = f"answered {status} ({self._complaint(content)})", status == 429
                if (seconds := retry_after(headers, time.time())) > _LONGEST_RETRY_AFTER_SECONDS:
                    raise SameScoreError(
                        f"{url} {problem}, and asks to wait {seconds:,.0f} s. Run again then."
                    )
                self._not_before = max(self._not_before, time.monotonic() + seconds)
            has_patience = time.monotonic() - max(start, self._last_answer) < RATE_LIMIT_SECONDS
            if attempt > spec.retries and not (is_limited and spec.retries and has_patience):
                break
            if is_limited:
                say_once(f"{url} limits the rate of requests, so they wait.")
            else:
                log.warning("%s %s. Trying again.", url, problem)
            pause = min(FIRST_PAUSE_SECONDS * 2 ** min(attempt - 1, 20), _LONGEST_PAUSE_SECONDS)
            pause *= _JITTER.uniform(0.5, 1)
        message = f"{url} {problem}. It was tried {f'{attempt} times' if attempt > 1 else 'once'}."
        if self._last_answer > start:  # The server has answered others meanwhile.
            raise RefusedError(f"got no answer: {message}")
        raise SameScoreError(message)

    def quoted(self, text: Any) -> str:
        """Something that the server said, fit to be shown."""
        text = str(text)
        for spelling in (self._key, json.dumps(self._key)[1:-1], self._key.replace("/", "\\/")):
            text = text.replace(spelling, "[key]") if spelling else text
        return "".join(filter(str.isprintable, " ".join(text.split())))[:300].rstrip(".")

    def _sleep(self, seconds: float, giving_up: threading.Event) -> None:
        end = time.monotonic() + seconds
        while not giving_up.is_set():
            if (left := max(end, self._not_before) - time.monotonic()) <= 0:
                return
            giving_up.wait(left)
        raise SameScoreError("Another request has failed.")

    def _send(self, url: str, body: dict[str, Any]) -> tuple[int, httpx.Headers, bytes]:
        deadline, content = time.monotonic() + self._spec.timeout, bytearray()
        with self._http.stream("POST", url, params=self._query or None, json=body) as response:
            # The socket's timeout starts anew with every byte, and some servers send spaces while they work.
            for part in response.iter_bytes():
                content += part
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("The response does not end.")
                if len(content) > _LARGEST_RESPONSE_BYTES:
                    raise SameScoreError(
                        f"{url} sends more than {_LARGEST_RESPONSE_BYTES:,} bytes for one sample."
                    )
            return response.status_code, response.headers, bytes(content)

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
            message = f"was refused by {url} with {status} ({self._complaint(content)})."
            raise BadRequestError(message, content.decode(errors="replace"))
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


def retry_after(headers: Mapping[str, str], now: float) -> float:
    """The seconds that a response asks to wait.

    >>> [retry_after({"retry-after": each}, 20) for each in ("7", "Thu, 01 Jan 1970 00:01:00 GMT", "soon")]
    [7.0, 40.0, 0.0]
    >>> retry_after({"retry-after": "1", "retry-after-ms": "250"}, 20)
    0.25
    """
    try:
        seconds = float(headers.get("retry-after-ms", 0)) / 1000 or float(headers.get("retry-after", 0))
    except ValueError:
        try:
            date = email.utils.parsedate_to_datetime(headers.get("retry-after", ""))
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

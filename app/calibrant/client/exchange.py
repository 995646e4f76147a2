"""One request and its answer, whichever way they travel, and when to try again."""

import random
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import orjson

from calibrant import errors
from calibrant.errors import CalibrantError, UnavailableError

T = TypeVar("T")

_ERRORS: dict[int, type[CalibrantError]] = {
    kind.status: kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, CalibrantError)
}
# What the service, or a proxy before it, answers when a later try may work.
_PASSING = (429, 502, 503, 504)
_FIRST_PAUSE = 0.2


@dataclass(slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    """Looked up in lower case."""
    body: bytes


@dataclass(slots=True)
class Call(Generic[T]):
    """A request, and how to read its answer: as the result, or as the call for the next page."""

    method: str
    target: str
    read: "Callable[[Reply], T | Call[T]]"
    body: bytes = b""
    content_type: str = "application/json"
    writes: bool = False
    unsent: str = ""
    """What to add if the service misses a column."""


class Attempts(Generic[T]):
    """The tries at one call. A write carries one token through all of them, so the service applies it once."""

    def __init__(self, call: Call[T], headers: Mapping[str, str], timeout: float, retries: int) -> None:
        self.call = call
        self.headers = {**headers, "Content-Type": call.content_type}
        if call.writes:
            self.headers["Idempotency-Key"] = uuid.uuid4().hex
        self._deadline = time.monotonic() + timeout
        self._retries, self._failures = retries, 0

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 1e-3)

    def pause_after(self, failure: Reply | UnavailableError) -> float:
        """Seconds to wait before the next try. Raises the failure's error if there is to be none."""
        error = read_error(failure) if isinstance(failure, Reply) else failure
        # Jitter keeps clients that were refused together from returning together.
        pause = _FIRST_PAUSE * 2.0**self._failures * random.uniform(0.5, 1)
        if isinstance(failure, Reply) and (asked := failure.headers.get("retry-after", "")).isdecimal():
            pause += int(asked)
        self._failures += 1
        spent = self._failures > self._retries or time.monotonic() + pause >= self._deadline
        if error.code == "missing_column":
            raise type(error)(error.code, error.message + self.call.unsent)
        if spent or not isinstance(error, UnavailableError):
            raise error
        return pause


def read_error(reply: Reply) -> CalibrantError:
    kind = UnavailableError if reply.status in _PASSING else _ERRORS.get(reply.status, CalibrantError)
    try:
        problem = orjson.loads(reply.body)["error"]
        return kind(problem["code"], problem["message"])
    except (ValueError, LookupError, TypeError):
        return kind("unexpected_answer", describe_stranger(reply))


def describe_stranger(reply: Reply) -> str:
    start = reply.body[:80].decode(errors="replace")
    return f"the answer (HTTP {reply.status}, {start!r}) is not Calibrant's: check the URL and any proxy"

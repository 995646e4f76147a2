"""One HTTP request, whichever front framed it: its id, its checks, its error body, its metric and its log line."""

import hashlib
import itertools
import logging
import re
import secrets
import time
from collections.abc import Callable

import orjson

from calibrant.core.predictor import Ticket
from calibrant.core.service import Service
from calibrant.errors import CalibrantError, RequestTimeoutError
from calibrant.faults import translate
from calibrant.web.gate import Gate, RequestHeaders
from calibrant.wire.formats import JSON, Headers, choose_format
from calibrant.wire.oip import HEADER_LENGTH, OipFormat

log = logging.getLogger(__name__)

Send = Callable[[int, Headers, bytes], None]

INFER = "/v2/models/{model}/infer"
_INFER_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/1)?/infer")
_DATA_ROUTES = ("/predict", "/calibrate", "/evaluate")
_READING_ROUTES = ("/predict", "/evaluate", INFER)
_SAFE_ID = re.compile(rb"[\w.:-]{1,100}")
_ERROR_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}


def stalled() -> RequestTimeoutError:
    return RequestTimeoutError("request_timeout", "the body stopped arriving: send it again")


class Desk:
    """What the calls of one process share."""

    def __init__(self, service: Service) -> None:
        self.service, self.gate = service, Gate(service.settings)
        self._prefix, self._serial = secrets.token_hex(6).encode(), itertools.count(1)

    def request_id(self, given: bytes | None) -> bytes:
        return given if given and _SAFE_ID.fullmatch(given) else b"%b-%x" % (self._prefix, next(self._serial))


class Call(Ticket):
    """A front makes one from a request's head, and sets `send` to frame its answer."""

    __slots__ = ("_desk", "arrived", "headers", "id", "may_write", "method", "path", "problem", "route", "send")

    send: Send

    def __init__(self, desk: Desk, method: str, path: str, query: bytes, headers: RequestHeaders) -> None:
        self.arrived = time.monotonic()
        self._desk, self.method, self.path, self.headers = desk, method, path, headers
        self.id = desk.request_id(headers.get(b"x-request-id"))
        self.problem: str | None = None
        if path in _DATA_ROUTES or not (infer := _INFER_PATH.fullmatch(path)):
            self.route = path if path in _DATA_ROUTES else "other"
            self.format = choose_format(headers.get(b"content-type", b""), query)
        else:
            self.route = INFER
            self.format = OipFormat(query, infer[1], headers.get(HEADER_LENGTH))

    @property
    def predicts(self) -> bool:
        return self.method == "POST" and self.route in ("/predict", INFER)

    def admit(self) -> None:
        """Raise unless the key, the origin and the declared size allow the body to be read."""
        writes = self.method not in ("GET", "HEAD") and self.route not in _READING_ROUTES
        self.may_write = self._desk.gate.admit(self.path, self.headers, writes=writes)
        self.check_size(int(self.headers.get(b"content-length", 0)))

    def check_size(self, size: int) -> None:
        self._desk.gate.check_size(size, carries_data=self.route != "other")

    def token(self) -> str:
        """What makes a write happen once. A key that is reused for another request names another write."""
        key = self.headers.get(b"idempotency-key")
        if not key:
            return secrets.token_hex(16)
        digest = hashlib.sha256(orjson.dumps([key.hex(), self.method, self.path, self.format.query.hex()]))
        digest.update(self.body)
        return digest.hexdigest()

    def succeed(self, headers: Headers, body: bytes) -> None:
        headers.append((b"x-request-id", self.id))
        self.record(200)
        self.send(200, headers, body)

    def fail(self, error: Exception) -> None:
        status, headers, body = self.explain(error)
        headers.append((b"x-request-id", self.id))
        self.record(status)
        self.send(status, headers, body)

    def explain(self, error: Exception) -> tuple[int, Headers, bytes]:
        """The answer for an error. A bug's details go to the log alone."""
        known = translate(error)
        if known is None:
            log.error("unexpected error", exc_info=error, extra={"request_id": self.id.decode()})
            known = CalibrantError("internal_error", "the service failed; its log has this request's X-Request-Id")
        self.problem = known.code
        message = known.message.encode(errors="replace").decode()
        problem = message if self.path.startswith("/v2") else {"code": known.code, "message": message}
        return known.status, [JSON, *_ERROR_HEADERS.get(known.status, ())], orjson.dumps({"error": problem})

    def record(self, status: int) -> None:
        """Count the answer. Log it too if it is a write or an error, which are the ones that get looked for."""
        service, seconds = self._desk.service, time.monotonic() - self.arrived
        service.monitor.request(self.route, status, seconds)
        if status != 200 or service.settings.access_log or not (self.route in _READING_ROUTES or self.method == "GET"):
            facts = {"request_id": self.id.decode(), "method": self.method, "path": self.path[:300], "status": status}
            log.info("request", extra=facts | {"code": self.problem, "seconds": round(seconds, 6)})

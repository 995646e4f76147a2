"""One HTTP request, whichever front framed it: its id, its checks, its error body, its metric and its log line."""

import hashlib
import itertools
import logging
import secrets
from collections.abc import Callable
from time import monotonic

import orjson

from calibrant.core.predictor import Ticket
from calibrant.core.service import Service
from calibrant.errors import CalibrantError, RequestTimeoutError, UnavailableError
from calibrant.faults import translate
from calibrant.web.head import Head
from calibrant.wire.formats import JSON, Headers

log = logging.getLogger(__name__)

Send = Callable[[int, Headers, bytes], None]

_ERROR_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}
_PROCESS = secrets.token_hex(6).encode()
_serial = itertools.count(1)


def stalled() -> RequestTimeoutError:
    return RequestTimeoutError("request_timeout", "the body stopped arriving: send it again")


class Call(Ticket):
    """`send` is the front's way to frame the answer."""

    __slots__ = ("_code", "_send", "_service", "arrived", "head", "id")

    def __init__(self, service: Service, head: Head, send: Send) -> None:
        self._service, self.head, self._send = service, head, send
        self.arrived = monotonic()
        self._code: str | None = None
        self.id = head.request_id or b"%b-%x" % (_PROCESS, next(_serial))
        self.format = head.new_format()

    def token(self) -> str:
        """What makes a write happen once. A key that is reused for another request names another write."""
        head = self.head
        key = head.headers.get(b"idempotency-key")
        if not key:
            return secrets.token_hex(16)
        digest = hashlib.sha256(orjson.dumps([key.hex(), head.method, head.path, head.query.hex()]))
        digest.update(self.body)
        return digest.hexdigest()

    def succeed(self, headers: Headers, body: bytes) -> None:
        try:
            self._service.backlog.admit(body)
        except UnavailableError as error:
            self.fail(error)
        else:
            self.record(200, headers)
            self._send(200, headers, body)

    def fail(self, error: Exception) -> None:
        status, headers, body = self.explain(error)
        self.record(status, headers)
        self._send(status, headers, body)

    def explain(self, error: Exception) -> tuple[int, Headers, bytes]:
        """The answer for an error. A bug's details go to the log alone."""
        known = translate(error)
        if known is None:
            log.error("unexpected error", exc_info=error, extra={"request_id": self.id.decode()})
            known = CalibrantError("internal_error", "the service failed; its log has this request's X-Request-Id")
        self._code = known.code
        message = known.message.encode(errors="replace").decode()
        problem = message if self.head.path.startswith("/v2") else {"code": known.code, "message": message}
        return known.status, [JSON, *_ERROR_HEADERS.get(known.status, ())], orjson.dumps({"error": problem})

    def record(self, status: int, headers: Headers) -> None:
        """Give the answer its id, and count it. Log it too if it is a write or an error: those get looked for."""
        head, seconds = self.head, monotonic() - self.arrived
        headers.append((b"x-request-id", self.id))
        self._service.monitor.request(head.route, status, seconds)
        if status != 200 or head.writes or self._service.settings.access_log:
            facts = {"request_id": self.id.decode(), "method": head.method, "path": head.path[:300], "status": status}
            log.info("request", extra=facts | {"code": self._code, "seconds": round(seconds, 6)})

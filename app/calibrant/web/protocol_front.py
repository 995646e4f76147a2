"""The protocol front: plain predictions skip ASGI, and are framed inside uvicorn's HTTP protocol class.

It only frames. Keys, limits, errors and metrics are `Head`'s, `Call`'s and the predictor's, as for the ASGI front,
which gets every request that is not the plain case: a small keep-alive prediction with a declared length, whose head
arrives whole on a connection with nothing ahead of it. It leans on uvicorn's internals, so it is used only with the
versions that it was tested on.
"""

import re
from asyncio import TimerHandle
from functools import lru_cache
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from calibrant.core.backlog import LARGE_ANSWER
from calibrant.core.service import Service
from calibrant.web.call import Call, stalled
from calibrant.web.gate import Gate, RequestHeaders
from calibrant.web.head import Head
from calibrant.wire.formats import QUICK_BYTES, Headers

_PLAIN_STARTS = (b"POST /predict", b"POST /v2/models/")
_NOT_PLAIN = frozenset({b"expect", b"upgrade", b"transfer-encoding"})
_HTTP2_OFFER = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)
_LONGEST_PLAIN_HEAD = 2**12
_LONGEST_HEAD = 2**16
# While this many plain bodies are arriving, further ones go to the ASGI front, which bounds the bytes that it holds.
_MOST_ARRIVING = 32
_arriving: set[Call] = set()


class _HeadReader:
    """Collects what uvicorn's own parser, llhttp, finds in one head."""

    def __init__(self, raw: bytes) -> None:
        self.url = b""
        self.headers: RequestHeaders = {}
        self.keeps_alive = False
        self._parser = httptools.HttpRequestParser(self)
        self._parser.feed_data(raw)

    def on_url(self, url: bytes) -> None:
        self.url = url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        self.keeps_alive = self._parser.get_http_version() == "1.1" and self._parser.should_keep_alive()


# A client sends the same few heads again and again, and reading one costs a fifth of a small prediction.
@lru_cache(maxsize=1024)
def _plain_head(gate: Gate, raw: bytes) -> Head | None:
    try:
        found = _HeadReader(raw)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return None
    path, _, query = found.url.partition(b"?")
    if not found.keeps_alive or not _NOT_PLAIN.isdisjoint(found.headers) or b"%" in path or b"#" in found.url:
        return None
    head = Head(gate, "POST", path.decode("latin-1"), query, found.headers)
    return head if head.predicts and head.refusal is None and head.length <= QUICK_BYTES else None


class _Cycle:
    """Stands in for uvicorn's request cycle, so that its pipelining and shutdown see a request in progress."""

    response_started = False

    def __init__(self) -> None:
        self.response_complete, self.keep_alive, self.disconnected = True, True, False
        self.message_event = self

    def set(self) -> None:
        """uvicorn wakes the application when the client leaves; here nothing waits."""


class ProtocolFront(HttpToolsProtocol):
    cycle: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._service: Service = self.app_state["service"]
        self._gate: Gate = self.app_state["gate"]
        self.cycle = self._own = _Cycle()
        # A plain call whose body is still arriving, and what has come of it.
        self._call: Call | None = None
        self._chunks: list[bytes] = []
        self._missing = 0
        # The size of a large answer that is still leaving.
        self._unread = 0
        # Where uvicorn's parser stands: between requests, or this far into a head.
        self._parser_idle = True
        self._head_bytes: int | None = None
        self._last_active = monotonic()
        self._watchdog: TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._watchdog is not None:
            self._watchdog.cancel()
        self._end_arrival()
        self._hold(0)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._hold(0)

    def data_received(self, data: bytes) -> None:
        self._last_active = monotonic()
        call, start = self._call, 0
        if call is None:
            head = None
            if self._parser_idle and self.cycle.response_complete and not self.flow.write_paused:
                start = data.find(b"\r\n\r\n", 0, _LONGEST_PLAIN_HEAD) + 4
                if start > 4 and data.startswith(_PLAIN_STARTS):
                    head = _plain_head(self._gate, data[:start])
            if head is None or (start + head.length > len(data) and len(_arriving) >= _MOST_ARRIVING):
                self._pass_on(data)
                return
            if self.cycle is not self._own:
                self._unset_keepalive_if_required()
                self.cycle = self._own
            self._own.response_complete = False
            call, self._missing = Call(self._service, head, self._send), head.length

        end = start + self._missing
        body = data[start:end]
        if end > len(data):
            self._call, self._missing = call, end - len(data)
            self._chunks.append(body)
            _arriving.add(call)
            return
        if self._call is not None:
            body = b"".join([*self._chunks, body])
            self._end_arrival()
        self._service.predictor.submit(call, body, self.client)
        if end < len(data):
            self._pass_on(data[end:])

    def on_message_begin(self) -> None:
        self._parser_idle, self._head_bytes = False, 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._parser_idle = True
        super().on_message_complete()

    def _end_arrival(self) -> None:
        if self._call is not None:
            _arriving.remove(self._call)
            self._call, self._chunks = None, []

    def _hold(self, size: int) -> None:
        self._service.backlog.held += size - self._unread
        self._unread = size

    def _pass_on(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        # Java's client and `curl --http2` offer HTTP/2 with each request, and the parser would drop such a one's body.
        if self._parser_idle and (offer := _HTTP2_OFFER.search(data, 0, data.find(b"\r\n\r\n") + 2)):
            data = data[: offer.start()] + data[offer.end() :]
        super().data_received(data)
        if self._head_bytes is not None and self._head_bytes > _LONGEST_HEAD:
            self.send_400_response("The request's head is too long.")

    def _send(self, status: int, headers: Headers, body: bytes) -> None:
        own, transport = self._own, self.transport
        own.response_complete, self._last_active = True, monotonic()
        if transport.is_closing():
            return
        if not own.keep_alive:
            headers.append((b"connection", b"close"))
        lines = b"\r\n".join(map(b": ".join, self.server_state.default_headers + headers))
        transport.writelines((b"%b%b\r\ncontent-length: %d\r\n\r\n" % (STATUS_LINE[status], lines, len(body)), body))
        if len(body) > LARGE_ANSWER and self.flow.write_paused:
            self._hold(len(body))
        if not own.keep_alive:
            transport.close()
        elif self.pipeline:
            self.on_response_complete()

    def _watch(self) -> None:
        """Drop a client that has gone quiet. One slow timer does it, where uvicorn would set one for each request."""
        quiet, patience = monotonic() - self._last_active, self._service.settings.max_silence
        # After an ASGI answer, uvicorn's own timer is running.
        waiting = self.cycle.response_complete and self.timeout_keep_alive_task is None
        if self._call is not None and quiet > patience:
            self._own.keep_alive = False
            self._call.fail(stalled())
        elif waiting and quiet > (self.timeout_keep_alive if self._parser_idle else patience):
            self.transport.close()
        if not self.transport.is_closing():
            self._watchdog = self.loop.call_later(max(patience / 2, 0.1), self._watch)

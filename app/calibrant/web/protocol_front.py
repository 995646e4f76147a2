"""The protocol front: plain predictions skip ASGI, and are framed inside uvicorn's HTTP protocol class.

It only frames. Keys, limits, errors and metrics are `Call`'s and the predictor's, as for the ASGI front, which
gets every request that is not the plain case: a whole, small, keep-alive POST on a connection with nothing ahead.
It leans on uvicorn's internals, so it is used only with the versions that it was tested on.
"""

from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from calibrant.errors import CalibrantError
from calibrant.web.call import Call, stalled
from calibrant.wire.formats import QUICK_BYTES, Headers

_NOT_PLAIN = frozenset({b"expect", b"upgrade", b"transfer-encoding"})
_HOT_PATHS = (b"/predict", b"/v2/models/")
_LONGEST_HEAD = 2**16


class _Cycle:
    """Stands in for uvicorn's request cycle, so that its pipelining and shutdown see a request in progress."""

    __slots__ = ("disconnected", "keep_alive", "response_complete")

    response_started = False

    def __init__(self) -> None:
        self.response_complete = self.disconnected = False
        self.keep_alive = True

    @property
    def message_event(self) -> "_Cycle":
        return self

    def set(self) -> None:
        """uvicorn wakes the application when the client leaves; here nothing waits."""


class ProtocolFront(HttpToolsProtocol):
    cycle: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._desk = self.app_state["desk"]
        self._call: Call | None = None
        self._chunks: list[bytes] = []
        self._head_bytes: int | None = None

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._call is None and self._head_bytes is None:
            return
        if (self._head_bytes or 0) > _LONGEST_HEAD:
            self.send_400_response("The request's head is too long.")
        elif self._call is not None or self.cycle is None or self.cycle.response_complete:
            # Part of a request has come. uvicorn cancels this timer when more does.
            self._unset_keepalive_if_required()
            self.timeout_keep_alive_task = self.loop.call_later(self._desk.service.settings.max_silence, self._give_up)

    def on_message_begin(self) -> None:
        self.url, self.headers, self.expect_100_continue, self._head_bytes = b"", [], False, 0

    def on_headers_complete(self) -> None:
        self._call, self._head_bytes = self._plain_call(), None
        if self._call is None:
            head = self.url, self.headers, self.expect_100_continue
            super().on_message_begin()
            self.url, self.scope["headers"], self.expect_100_continue = head
            self.headers = head[1]
            super().on_headers_complete()
        else:
            self.cycle = self._answering = _Cycle()

    def on_body(self, body: bytes) -> None:
        if self._call is None:
            super().on_body(body)
        else:
            self._chunks.append(body)

    def on_message_complete(self) -> None:
        call, self._call = self._call, None
        if call is None:
            super().on_message_complete()
            return
        body = b"".join(self._chunks)
        self._chunks.clear()
        call.send = self._send
        self._desk.service.predictor.submit(call, body)

    def _give_up(self) -> None:
        if self._call is not None:
            self._call.send, self._answering.keep_alive = self._send, False
            self._call.fail(stalled())
        self.transport.close()

    def _plain_call(self) -> Call | None:
        if not self.url.startswith(_HOT_PATHS) or self.flow.write_paused:
            return None
        if self.cycle is not None and not self.cycle.response_complete:
            return None
        parser, headers = self.parser, dict(self.headers)
        if parser.get_method() != b"POST" or parser.get_http_version() != "1.1" or not parser.should_keep_alive():
            return None
        if not _NOT_PLAIN.isdisjoint(headers) or int(headers.get(b"content-length", 0)) > QUICK_BYTES:
            return None
        path, _, query = self.url.partition(b"?")
        if b"%" in path or b"#" in self.url:
            return None
        call = Call(self._desk, "POST", path.decode("latin-1"), query, headers)
        try:
            call.admit()
        except CalibrantError:
            return None  # The ASGI front refuses it without reading its body.
        return call if call.predicts else None

    def _send(self, status: int, headers: Headers, body: bytes) -> None:
        cycle = self._answering
        cycle.response_complete = True
        if self.transport.is_closing():
            return
        if not cycle.keep_alive:
            headers.append((b"connection", b"close"))
        lines = b"".join([b"%b: %b\r\n" % header for header in self.server_state.default_headers + headers])
        self.transport.writelines((b"%b%bcontent-length: %d\r\n\r\n" % (STATUS_LINE[status], lines, len(body)), body))
        if not cycle.keep_alive:
            self.transport.close()
        self.on_response_complete()

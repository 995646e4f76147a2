"""The ASGI front: it reads every request, hands predictions to the predict core, and the rest to FastAPI."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calibrant.core.backlog import LARGE_ANSWER
from calibrant.core.service import Service
from calibrant.errors import CalibrantError, RequestTimeoutError, UnavailableError
from calibrant.web.call import Call, stalled
from calibrant.web.gate import Gate
from calibrant.web.head import Head
from calibrant.wire.formats import Headers

# All the bodies in hand may add up to this many of the largest. Small ones are always let in.
_BODIES_HELD = 4
_SMALL_BODY = 2**16

_Answer = asyncio.Future[tuple[int, Headers, bytes]]


class _DisconnectedError(Exception):
    """The client left before it had sent its body."""


class AsgiFront:
    def __init__(self, service: Service, gate: Gate, routes: ASGIApp) -> None:
        self._service, self._gate, self._routes, self._settings = service, gate, routes, service.settings
        self._bytes_held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._routes(scope, receive, send)
            return
        answer: _Answer = asyncio.get_running_loop().create_future()
        head = Head(self._gate, scope["method"], scope["path"], scope["query_string"], dict(scope["headers"]))
        call = Call(self._service, head, lambda *reply: None if answer.done() else answer.set_result(reply))
        held: list[int] = []
        try:
            await self._serve(call, answer, scope, receive, send, held)
        except asyncio.CancelledError:
            # uvicorn cancels what outlasts the drain, and would answer it with a 500, which no client retries.
            error = UnavailableError("shutting_down", "the service stopped before it could answer: retry")
            await self._respond(send, *call.explain(error), close=True)
            raise
        finally:
            self._bytes_held -= sum(held)

    def _release(self, call: Call, held: list[int]) -> None:
        """Let go of a request once it has its answer, which the client may take long to read."""
        call.forget()
        self._bytes_held -= sum(held)
        held.clear()

    async def _serve(
        self, call: Call, answer: _Answer, scope: Scope, receive: Receive, send: Send, held: list[int]
    ) -> None:
        head = call.head
        try:
            if head.refusal is not None:
                raise head.refusal
            call.body = await self._read_body(head, receive, held)
        except _DisconnectedError:
            return
        except CalibrantError as error:
            call.fail(error)
            # A client that waits for leave to send its body, or has stopped sending it, cannot be answered again.
            close = b"expect" in head.headers or isinstance(error, RequestTimeoutError)
            await self._respond(send, *answer.result(), close=close)
            return
        if head.predicts:
            self._service.predictor.submit(call, call.body)
            await answer
            self._release(call, held)
            await self._respond(send, *answer.result())
        else:
            await self._route(call, scope, receive, send, held)

    async def _read_body(self, head: Head, receive: Receive, held: list[int]) -> bytes:
        """Bytes count against the limits as they come, so that a slow client holds only what it has sent."""
        chunks, size = [], 0
        while True:
            try:
                async with asyncio.timeout(self._settings.max_silence):
                    message = await receive()
            except TimeoutError:
                raise stalled() from None
            if message["type"] != "http.request":
                raise _DisconnectedError
            chunk = message.get("body", b"")
            chunks.append(chunk)
            size += len(chunk)
            head.check_size(size)
            if size > _SMALL_BODY:
                if self._bytes_held + len(chunk) > _BODIES_HELD * self._settings.max_body_bytes:
                    raise UnavailableError("overloaded", "too many large bodies are in hand: retry after a moment")
                self._bytes_held += len(chunk)
                held.append(len(chunk))
            if not message.get("more_body"):
                return b"".join(chunks)

    async def _route(self, call: Call, scope: Scope, receive: Receive, send: Send, held: list[int]) -> None:
        start: list[Message] = []

        async def send_recorded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = list(message["headers"])
                call.record(message["status"], message["headers"])
                start.append(message)
                self._release(call, held)
            else:
                await self._send(send, start, message)
                start.clear()

        await self._routes({**scope, "call": call}, receive, send_recorded)

    async def _respond(self, send: Send, status: int, headers: Headers, body: bytes, *, close: bool = False) -> None:
        headers.append((b"content-length", b"%d" % len(body)))
        if close:
            headers.append((b"connection", b"close"))
        start = {"type": "http.response.start", "status": status, "headers": headers}
        await self._send(send, [start], {"type": "http.response.body", "body": body})

    async def _send(self, send: Send, start: list[Message], content: Message) -> None:
        """uvicorn takes a message once those before it have left, so an empty one tells when a large one has."""
        size, parts = len(content.get("body", b"")), [content]
        if size > LARGE_ANSWER:
            parts = [{**content, "more_body": True}, {**content, "body": b""}]
        else:
            size = 0
        self._service.backlog.held += size
        try:
            for message in start + parts:
                await send(message)
        finally:
            self._service.backlog.held -= size

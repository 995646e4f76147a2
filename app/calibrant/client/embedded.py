"""The whole service inside this process, reached through ASGI with no socket."""

import asyncio
import threading
import weakref
from collections.abc import MutableMapping
from concurrent.futures import Future
from typing import Any
from urllib.parse import unquote

from calibrant.app import create_app
from calibrant.client.exchange import Attempts, Reply
from calibrant.errors import CalibrantError, UnavailableError
from calibrant.faults import translated
from calibrant.settings import Settings

Message = MutableMapping[str, Any]


class Embedded:
    """Runs the application on a thread with its own event loop, so the caller may already be in one."""

    def __init__(self, settings: Settings) -> None:
        with translated():
            self._app = create_app(settings, fit_process=False)
        self._loop = asyncio.new_event_loop()
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._events.put_nowait({"type": "lifespan.startup"})
        started: Future[None] = Future()
        thread = threading.Thread(target=_run, args=(self._loop, self._app, self._events, started), daemon=True)
        thread.start()
        with translated():
            started.result()
        self._stop = weakref.finalize(self, _stop, self._loop, self._events, thread)

    def send(self, attempts: Attempts[Any]) -> Reply | UnavailableError:
        try:
            return self.submit(attempts).result(attempts.seconds_left)
        except TimeoutError:
            return _timed_out()

    def submit(self, attempts: Attempts[Any]) -> Future[Reply]:
        if not self._stop.alive:
            raise CalibrantError("closed", "the client is closed")
        return asyncio.run_coroutine_threadsafe(self._answer(attempts), self._loop)

    def close(self) -> None:
        self._stop()

    async def _answer(self, attempts: Attempts[Any]) -> Reply:
        call, sent = attempts.call, []
        path, _, query = call.target.partition("?")
        headers = {**attempts.headers, "Host": "localhost", "Content-Length": str(len(call.body))}
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "scheme": "http",
            "method": call.method,
            "path": unquote(path),
            "raw_path": path.encode(),
            "query_string": query.encode(),
            "headers": [(name.lower().encode(), value.encode()) for name, value in headers.items()],
        }
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": call.body})

        async def send(message: Message) -> None:
            sent.append(message)

        await self._app(scope, incoming.get, send)
        start, *parts = sent
        answered = {name.decode(): value.decode() for name, value in start["headers"]}
        return Reply(start["status"], answered, b"".join(part["body"] for part in parts if part.get("body")))


class AsyncEmbedded:
    def __init__(self, settings: Settings) -> None:
        self._embedded = Embedded(settings)

    async def send(self, attempts: Attempts[Any]) -> Reply | UnavailableError:
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._embedded.submit(attempts)), attempts.seconds_left)
        except TimeoutError:
            return _timed_out()

    async def close(self) -> None:
        await asyncio.to_thread(self._embedded.close)


def _timed_out() -> UnavailableError:
    return UnavailableError("timeout", "the call did not finish in time: raise the timeout for long work")


def _run(loop: asyncio.AbstractEventLoop, app: Any, events: "asyncio.Queue[Message]", started: Future[None]) -> None:
    """Run the application's lifespan, and with it the loop, until the shutdown event."""

    async def send(message: Message) -> None:
        if message["type"] == "lifespan.startup.complete":
            started.set_result(None)

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        try:
            runner.run(app({"type": "lifespan", "asgi": {"version": "3.0"}, "state": {}}, events.get, send))
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)


def _stop(loop: asyncio.AbstractEventLoop, events: "asyncio.Queue[Message]", thread: threading.Thread) -> None:
    loop.call_soon_threadsafe(events.put_nowait, {"type": "lifespan.shutdown"})
    if thread is not threading.current_thread():
        thread.join()

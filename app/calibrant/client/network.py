"""Requests over HTTP. Redirects are not followed and proxy variables are not read, so a key goes only to its URL."""

import io
import os
import socket
import ssl
from collections import defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httptools

from calibrant.client.exchange import Attempts, Reply
from calibrant.errors import InvalidRequestError, UnavailableError

_CONNECT_SECONDS = 5.0
_CONNECTIONS = 64
_LARGE_BODY = 2**20
_READ_BYTES = 2**16


def check_url(url: str) -> str:
    """`url` with its scheme and no final slash."""
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        usable = (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and url.isprintable()
            and url.isascii()
        )
    except ValueError:
        usable = False
    # The URL is not repeated, in case it holds a password.
    if not usable or "@" in parts.netloc or parts.query or parts.fragment or " " in url:
        raise InvalidRequestError(
            "invalid_url", "the service's URL must look like http://HOST:PORT or https://HOST/PATH"
        )
    return url.rstrip("/")


def _failure(url: str, error: BaseException, *, timed_out: bool) -> UnavailableError:
    if timed_out:
        return UnavailableError("timeout", f"{url} did not answer in time: raise the timeout for long work")
    while error.__cause__ is not None:
        error = error.__cause__
    cause = getattr(error, "strerror", None) or error
    return UnavailableError("unreachable", f"cannot reach {url} ({cause}): start `calibrant serve`, or check the URL")


class Network:
    """Connections that threads can share.

    A request is one write, and httptools parses the answer. That costs a third of what urllib3 does for a call.
    """

    def __init__(self, url: str) -> None:
        self._url, self._parts = url, urlsplit(url)
        self._tls = ssl.create_default_context() if self._parts.scheme == "https" else None
        # By process, since a forked child that used its parent's connections could get its parent's answers.
        self._idle: defaultdict[int, list[socket.socket]] = defaultdict(list)

    def send(self, attempts: Attempts[Any]) -> Reply | UnavailableError:
        try:
            # There may be no idle connection, or the service may have closed it. Every request can be repeated.
            with suppress(IndexError, ConnectionError, ssl.SSLEOFError):
                return self._exchange(self._idle[os.getpid()].pop(), attempts)
            return self._exchange(self._connect(attempts.seconds_left), attempts)
        except (OSError, httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            return _failure(self._url, error, timed_out=isinstance(error, TimeoutError))

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), ()):
            connection.close()

    def _connect(self, seconds: float) -> socket.socket:
        host, port = self._parts.hostname, self._parts.port or (443 if self._tls else 80)
        try:
            connection = socket.create_connection((host, port), min(seconds, _CONNECT_SECONDS))
        except TimeoutError:
            raise ConnectionError("connecting timed out") from None
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return self._tls.wrap_socket(connection, server_hostname=host) if self._tls else connection

    def _exchange(self, connection: socket.socket, attempts: Attempts[Any]) -> Reply:
        call, answer = attempts.call, _Answer()
        # The URL and the key were checked to be printable, and targets are percent-encoded.
        headers = {"Host": self._parts.netloc, "Content-Length": len(call.body), **attempts.headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"{call.method} {self._parts.path}{call.target} HTTP/1.1\r\n{lines}\r\n"
        try:
            connection.settimeout(attempts.seconds_left)
            # A service that refuses a body answers and closes while the rest is still being sent.
            with suppress(ConnectionError):
                connection.sendall(head.encode() + call.body)
            return answer.receive(connection)
        finally:
            if answer.reusable:
                self._idle[os.getpid()].append(connection)
            else:
                connection.close()


class _Answer:
    """Gathers what the parser reports through the `on_` methods."""

    def __init__(self) -> None:
        self.reusable = self._complete = False
        self._headers: dict[str, str] = {}
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append

    def receive(self, connection: socket.socket) -> Reply:
        self._parser = httptools.HttpResponseParser(self)
        while not self._complete:
            if data := connection.recv(_READ_BYTES):
                self._parser.feed_data(data)
            elif self._headers and self._headers.keys().isdisjoint(("content-length", "transfer-encoding")):
                break  # An answer that states no length ends with its connection.
            else:
                raise ConnectionError("the connection closed before the answer ended")
        status = self._parser.get_status_code()
        del self._parser  # It refers back to this object, and would keep the body until a garbage collection.
        return Reply(status, self._headers, b"".join(self._pieces))

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode().lower()] = value.decode("latin-1")

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        self._complete = status >= 200
        self.reusable = status == 200 and self._parser.should_keep_alive()


class AsyncNetwork:
    """A pool of connections on the event loop that first uses it."""

    def __init__(self, url: str) -> None:
        import aiohttp

        self._url, self._aiohttp = url, aiohttp
        self._session: aiohttp.ClientSession | None = None

    async def send(self, attempts: Attempts[Any]) -> Reply | UnavailableError:
        call, aiohttp = attempts.call, self._aiohttp
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=_CONNECTIONS), cookie_jar=aiohttp.DummyCookieJar()
            )
        try:
            async with self._session.request(
                call.method,
                self._url + call.target,
                # aiohttp writes a stream in pieces, but a large string at once, which holds up the loop.
                data=io.BytesIO(call.body) if len(call.body) > _LARGE_BODY else call.body or None,
                headers=attempts.headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=attempts.seconds_left, sock_connect=_CONNECT_SECONDS),
            ) as response:
                return Reply(response.status, response.headers, await response.read())
        except (aiohttp.ClientError, TimeoutError) as error:
            return _failure(self._url, error, timed_out=not isinstance(error, aiohttp.ClientError))

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
            self._session = None

"""Requests over HTTP. Redirects are not followed and proxy variables are not read, so a key goes only to its URL."""

import io
import os
import ssl
from collections import defaultdict
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from calibrant.client.exchange import Attempts, Reply
from calibrant.errors import InvalidRequestError, UnavailableError

_CONNECT_SECONDS = 5.0
_CONNECTIONS = 64
_LARGE_BODY = 2**20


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
    """Connections that threads can share. `http.client` costs less for each call than urllib3 or httpx."""

    def __init__(self, url: str) -> None:
        self._url, self._parts = url, urlsplit(url)
        self._tls = ssl.create_default_context() if self._parts.scheme == "https" else None
        # By process, since a forked child that used its parent's connections could get its parent's answers.
        self._idle: defaultdict[int, list[HTTPConnection]] = defaultdict(list)

    def send(self, attempts: Attempts[Any]) -> Reply | UnavailableError:
        try:
            # There may be no idle connection, or the service may have closed it. Every request can be repeated.
            with suppress(IndexError, ConnectionError, ssl.SSLEOFError):
                return self._exchange(self._idle[os.getpid()].pop(), attempts)
            return self._exchange(self._connect(attempts.seconds_left), attempts)
        except (OSError, HTTPException) as error:
            return _failure(self._url, error, timed_out=isinstance(error, TimeoutError))

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), ()):
            connection.close()

    def _connect(self, seconds: float) -> HTTPConnection:
        address, seconds = self._parts.netloc, min(seconds, _CONNECT_SECONDS)
        if self._tls is None:
            connection = HTTPConnection(address, timeout=seconds)
        else:
            connection = HTTPSConnection(address, timeout=seconds, context=self._tls)
        try:
            connection.connect()
        except TimeoutError:
            raise ConnectionError("connecting timed out") from None
        return connection

    def _exchange(self, connection: HTTPConnection, attempts: Attempts[Any]) -> Reply:
        call = attempts.call
        try:
            connection.sock.settimeout(attempts.seconds_left)
            # A service that refuses a body answers and closes while the rest is still being sent.
            with suppress(ConnectionError):
                connection.request(call.method, self._parts.path + call.target, call.body or None, attempts.headers)
            with connection.getresponse() as response:
                headers = {name.lower(): value for name, value in response.headers.raw_items()}
                reply = Reply(response.status, headers, response.read())
        except BaseException:
            connection.close()
            raise
        if connection.sock is not None and reply.status == 200:
            self._idle[os.getpid()].append(connection)
        else:
            connection.close()
        return reply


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

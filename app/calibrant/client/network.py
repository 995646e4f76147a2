"""Requests over HTTP. Redirects are not followed and proxy variables are not read, so a key goes only to its URL."""

from typing import Any
from urllib.parse import urlsplit

from calibrant.client.exchange import Attempts, Reply
from calibrant.errors import InvalidRequestError, UnavailableError

_CONNECT_SECONDS = 5.0
_CONNECTIONS = 64
_SMALL_BODY = 2**18


def check_url(url: str) -> str:
    """`url` with its scheme and no final slash."""
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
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
    """A pool of connections that threads can share."""

    def __init__(self, url: str) -> None:
        import urllib3

        self._url, self._prefix, self._urllib3 = url, urlsplit(url).path, urllib3
        self._pool = urllib3.connection_from_url(url, maxsize=_CONNECTIONS)

    def send(self, attempts: Attempts[Any]) -> Reply | UnavailableError:
        call, seconds, errors = attempts.call, attempts.seconds_left, self._urllib3.exceptions
        # urllib3 sends the body under its connect timeout, which a large upload must not be held to.
        connect = _CONNECT_SECONDS if len(call.body) < _SMALL_BODY else seconds
        try:
            response = self._pool.urlopen(
                call.method,
                self._prefix + call.target,
                call.body or None,
                attempts.headers,
                retries=False,
                redirect=False,
                assert_same_host=False,
                timeout=self._urllib3.Timeout(total=seconds, connect=connect),
            )
        except errors.HTTPError as error:
            return _failure(self._url, error, timed_out=isinstance(error, errors.ReadTimeoutError))
        return Reply(response.status, response.headers, response.data)

    def close(self) -> None:
        self._pool.close()


class AsyncNetwork:
    """A pool of connections on the event loop that first uses it."""

    def __init__(self, url: str) -> None:
        import aiohttp
        import yarl

        self._url, self._aiohttp, self._encoded = url, aiohttp, yarl.URL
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
                self._encoded(self._url + call.target, encoded=True),
                data=call.body or None,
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

"""Who may make a request, and how large it may be, decided from its head alone."""

import ipaddress
from functools import lru_cache
from hmac import compare_digest
from urllib.parse import urlsplit

from calibrant.errors import ForbiddenError, InvalidRequestError, TooLargeError, UnauthorizedError
from calibrant.settings import Settings

RequestHeaders = dict[bytes, bytes]

DOCS_FILES = "/docs/static"
# The files of the page and of /docs hold no data, and must load for them to ask for the key.
_OPEN_PATHS = frozenset(
    {"/", "/docs", "/openapi.json", "/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}
)
_OPEN_FOLDERS = ("/page/", f"{DOCS_FILES}/")
_SMALL_BODY = 2**16


class Gate:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._write_key, self._read_key = (
            key.strip().encode() if key else None for key in (settings.api_key, settings.read_key)
        )
        self._keyed = bool(settings.api_key or settings.read_key)
        self._hosts = {"localhost", *(name.strip().lower() for name in settings.allowed_hosts.split(",") if name)}

    def admit(self, path: str, headers: RequestHeaders, *, writes: bool) -> bool:
        """Whether the caller may write. Raises unless the request may go on."""
        if not writes and (path in _OPEN_PATHS or path.startswith(_OPEN_FOLDERS)):
            return False
        if not self._keyed:
            self._refuse_other_sites(headers)
            return True
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer":
            if self._write_key and compare_digest(key, self._write_key):
                return True
            if self._read_key and compare_digest(key, self._read_key):
                if writes:
                    raise ForbiddenError("read_only_key", "this key may only read: send CALIBRANT_API_KEY's to write")
                return False
        raise UnauthorizedError("unauthorized", "the key is missing or wrong: send `Authorization: Bearer KEY`")

    def check_size(self, size: int, *, carries_data: bool) -> None:
        limit = self._settings.max_body_bytes if carries_data else _SMALL_BODY
        if size > limit:
            raise TooLargeError("body_too_large", f"the body is past the limit of {limit:,} bytes: send fewer rows")

    def _refuse_other_sites(self, headers: RequestHeaders) -> None:
        """With no key, any page that the operator visits could otherwise call a service on their own machine."""
        host, origin, site = headers.get(b"host", b""), headers.get(b"origin"), headers.get(b"sec-fetch-site")
        if site is None:
            foreign = origin is not None and origin.partition(b"://")[2] != host
        else:
            foreign = site not in (b"same-origin", b"none")
        if foreign:
            raise ForbiddenError("cross_site", "a page of another site may not call this service unless a key is set")
        # A page can also point its own host name at this address, and then counts as the same site.
        name = _domain_name(host)
        if name is not None and name not in self._hosts:
            browser = origin or site or b"referer" in headers or headers.get(b"user-agent", b"").startswith(b"Mozilla")
            if browser or not self._settings.allow_unauthenticated:
                raise ForbiddenError(
                    "unknown_host", "the Host header is not known: add it to CALIBRANT_ALLOWED_HOSTS, or set a key"
                )


def check_exposure(settings: Settings) -> None:
    """Refuse to listen beyond loopback with no key, unless the operator opted out."""
    address = _address(settings.host)
    loopback = settings.host == "localhost" or (address is not None and address.is_loopback)
    if not (loopback or settings.api_key or settings.read_key or settings.allow_unauthenticated):
        raise InvalidRequestError(
            "unauthenticated",
            f"listening on {settings.host!r} with no key would let anyone there change calibrations: "
            "set CALIBRANT_API_KEY, or pass --allow-unauthenticated",
        )


@lru_cache(maxsize=64)
def _domain_name(host: bytes) -> str | None:
    """A Host header's name, or None if it is an address or absent."""
    text = host.decode("latin-1")
    try:
        name = urlsplit(f"//{text}").hostname
    except ValueError:
        return text
    return name if name and _address(name) is None else None


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None

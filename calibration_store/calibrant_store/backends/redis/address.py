"""What a Redis URL says. No error repeats any part of it, since a mistyped URL can put a password anywhere."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from calibrant_store.errors import StoreError
from calibrant_store.redaction import redact

_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
# Topology: the default port, the pattern of the path, and the form as an error shows it.
_FORMS = {
    "": (6379, r"(/(?P<database>\d*))?", "redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE]"),
    "sentinel": (
        26379,
        r"/(?P<service>[^/@]+)(/(?P<database>\d*))?",
        "redis+sentinel://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...]/SERVICE[/DATABASE]",
    ),
    "cluster": (6379, r"(/0?)?", "redis+cluster://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...]"),
}
_HOST = re.compile(r"(?:\[(?P<literal>[0-9a-fA-F:.]+)\]|(?P<name>[\w-]{1,63}(\.[\w-]{1,63})*\.?))(:(?P<port>\d+))?")


@dataclass(frozen=True, kw_only=True)
class Address:
    """`topology` is "sentinel", "cluster" or empty. `tls` holds redis-py's keywords, and is empty without TLS."""

    shown: str
    topology: str
    hosts: list[tuple[str, int]]
    service: str
    database: int
    prefix: str
    tls: dict[str, str | bool]
    username: str | None
    password: str | None = field(repr=False)
    sentinel_username: str | None
    sentinel_password: str | None = field(repr=False)

    def scrub(self, text: str) -> str:
        """A server that does not know a command repeats its arguments, even those of AUTH."""
        for secret in filter(None, (self.password, self.sentinel_password)):
            text = text.replace(secret, "***")
        return text


def parse_address(url: str) -> Address:
    scheme, _, rest = url.partition("://")
    product, _, topology = scheme.partition("+")
    default_port, path_pattern, form = _FORMS[topology]
    malformed = StoreError(
        f"the store URL must have the form {form}, with any / ? # or % in a password percent-encoded"
    )
    # urlsplit cannot take several IPv6 hosts, so the authority is cut off first.
    authority = re.split(r"[/?#]", rest, maxsplit=1)[0]
    tail = urlsplit(f"//host{rest.removeprefix(authority)}")
    credentials, _, hosts = authority.rpartition("@")
    username, _, password = credentials.partition(":")
    path = re.fullmatch(path_pattern, tail.path)
    nodes = [_node(host, default_port) for host in hosts.split(",")]
    if path is None or "#" in rest or None in nodes or (len(nodes) > 1 and not topology):
        raise malformed
    secure = product in ("rediss", "valkeys")
    options = _options(tail.query, secure, topology)
    return Address(
        shown=redact(url),
        topology=topology,
        hosts=[node for node in nodes if node],
        service=unquote(path.groupdict().get("service", "")),
        database=int(path.groupdict().get("database") or 0),
        prefix=options.get("prefix", "calibrant"),
        tls={"ssl": True, **{name: options[name] for name in _TLS_FILES if name in options}} if secure else {},
        username=unquote(username) or None,
        password=unquote(password) or None,
        sentinel_username=options.get("sentinel_username"),
        sentinel_password=options.get("sentinel_password"),
    )


def _node(text: str, default_port: int) -> tuple[str, int] | None:
    match = _HOST.fullmatch(text)
    if match is None or not 0 < (port := int(match["port"] or default_port)) < 2**16:
        return None
    return match["literal"] or match["name"], port


def _options(query: str, secure: bool, topology: str) -> dict[str, str]:
    allowed = ("prefix", *(_TLS_FILES if secure else ()), *(_SENTINEL_OPTIONS if topology == "sentinel" else ()))
    # Not parse_qsl, which would turn a password's "+" into a space.
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    options = {name: unquote(value) for name, _, value in pairs}
    if not options.keys() <= set(allowed):
        raise StoreError(f"the store URL has an unknown option: with this scheme it may have {', '.join(allowed)}")
    if "prefix" in options and not re.fullmatch(r"[A-Za-z0-9_.-]+", options["prefix"]):
        raise StoreError("the store URL's prefix may hold only letters, digits and _ . -")
    for name in _TLS_FILES:
        if name in options and not Path(options[name]).is_file():
            raise StoreError(f"the store URL's {name} does not name a file")
    return options

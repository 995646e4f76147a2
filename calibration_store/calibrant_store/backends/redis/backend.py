"""The layout of a store in Redis.

    PREFIX:schema                   the version of this layout
    PREFIX:{MODEL/}:names           sorted set of the model's domains, by name
    PREFIX:{MODEL/}:recent          the same, by time
    PREFIX:{MODEL/}:head:DOMAIN     its active version
    PREFIX:{MODEL/}:history:DOMAIN  all its versions
    PREFIX:{MODEL/}:chunk:NAME      part of a blob; it has a time to live only while it is staged

Names are percent-encoded. The braces keep a model in one Cluster slot, so that one script can change a domain and
its listings, and the slash keeps them from ever being empty.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

from redis.exceptions import ResponseError

from calibrant_store.backends.contract import SCHEMA, STAGING_SECONDS, Backend, Change, check_schema, lost_upload
from calibrant_store.backends.redis.address import parse_address
from calibrant_store.backends.redis.link import Link
from calibrant_store.values import Key

# A script that fails keeps its earlier writes, so every check comes first. Redis checks `maxmemory` only before the
# first write: new chunks come first so that a full server refuses them, and a delete starts by freeing memory.
_COMMIT = """
local history_key, head_key, names_key, recent_key = unpack(KEYS, 1, 4)
local previous, history, head, domain, updated, written, adopted = unpack(ARGV, 1, 7)
local last_written = 4 + written
local last_adopted = last_written + adopted
if (redis.call('GET', history_key) or '') ~= previous then return 'changed' end
for i = last_written + 1, last_adopted do
    if redis.call('EXISTS', KEYS[i]) == 0 then return 'lost' end
end
for i = 5, last_written do redis.call('SET', KEYS[i], ARGV[i + 3]) end
for i = last_written + 1, last_adopted do redis.call('PERSIST', KEYS[i]) end
for i = last_adopted + 1, #KEYS do redis.call('UNLINK', KEYS[i]) end
redis.call('SET', history_key, history)
if head == '' then
    redis.call('UNLINK', head_key)
    redis.call('ZREM', names_key, domain)
    redis.call('ZREM', recent_key, domain)
else
    redis.call('SET', head_key, head)
    redis.call('ZADD', names_key, 0, domain)
    redis.call('ZADD', recent_key, updated, domain)
end
return 'done'
"""
_DISCARD = """
for _, key in ipairs(KEYS) do
    if redis.call('TTL', key) >= 0 then redis.call('UNLINK', key) end
end
"""
_FAILOVER_RISK = "Redis replicates asynchronously, so a failover can lose the last writes that it acknowledged."


class RedisBackend(Backend):
    def __init__(self, url: str) -> None:
        self._address = parse_address(url)
        self._link = Link(self._address, greet=self._check_schema)

    def heads(self, model: str, domains: Sequence[str]) -> list[bytes | None]:
        start = self._key(model, "head:")
        keys = [start + _escape(domain) for domain in domains]
        return list(self._link.call(lambda client: client.mget(keys)))

    def history(self, key: Key) -> bytes | None:
        return self._get(self._key(key.model, "history:", key.domain))

    def chunk(self, key: Key, name: str) -> bytes | None:
        return self._get(self._key(key.model, "chunk:", name))

    def commit(self, key: Key, change: Change) -> bool:
        name = partial(self._key, key.model)
        keys = [name("history:", key.domain), name("head:", key.domain), name("names"), name("recent")]
        keys += [name("chunk:", chunk) for chunk in (*change.written, *change.adopted, *change.dropped)]
        values: list[object] = [change.previous or b"", change.history, change.head or b"", key.domain, change.updated]
        values += [len(change.written), len(change.adopted), *change.written.values()]
        outcome = self._link.call(partial(_run_script, _COMMIT, keys, values))
        if outcome == b"lost":
            raise lost_upload(key)
        return bool(outcome == b"done")

    def stage(self, key: Key, name: str, data: bytes) -> None:
        self._link.call(lambda client: client.set(self._key(key.model, "chunk:", name), data, ex=STAGING_SECONDS))

    def discard(self, key: Key, names: Sequence[str]) -> None:
        self._link.send(partial(_run_script, _DISCARD, [self._key(key.model, "chunk:", name) for name in names], []))

    def models(self) -> list[str]:
        before, after = f"{self._address.prefix}:{{", "/}:names"
        found: set[str] = set()
        for server in self._link.call(self._primaries):
            cursor = None
            while cursor != 0:
                cursor, keys = self._link.call(partial(_scan, server, cursor or 0, f"{before}*{after}"))
                found.update(unquote(key.decode().removeprefix(before).removesuffix(after)) for key in keys)
        return list(found)

    def names(self, model: str, after: str | None, limit: int) -> list[str]:
        start = "-" if after is None else f"({after}"
        names = self._link.call(lambda client: client.zrangebylex(self._key(model, "names"), start, "+", 0, limit))
        return [name.decode() for name in names]

    def recent(self, model: str, limit: int) -> list[str]:
        key = self._key(model, "recent")
        names = self._link.call(lambda client: client.zrevrangebyscore(key, "+inf", "-inf", 0, limit))
        return [name.decode() for name in names]

    def count(self, model: str) -> int:
        return int(self._link.call(lambda client: client.zcard(self._key(model, "names"))))

    def ping(self) -> None:
        self._link.call(self._check_schema)

    def durability_risks(self) -> list[str]:
        risks = self._link.call(lambda client: [risk for server in self._primaries(client) for risk in _risks(server)])
        return list(dict.fromkeys(risks)) + ([_FAILOVER_RISK] if self._address.topology else [])

    def close(self) -> None:
        self._link.close()

    def _key(self, model: str, kind: str, name: str = "") -> str:
        return f"{self._address.prefix}:{{{_escape(model)}/}}:{kind}{_escape(name)}"

    def _get(self, key: str) -> bytes | None:
        value: bytes | None = self._link.call(lambda client: client.get(key))
        return value

    def _primaries(self, client: Any) -> list[Any]:
        if self._address.topology == "cluster":
            return [client.get_redis_connection(node) for node in client.get_primaries()]
        return [client]

    def _check_schema(self, client: Any) -> None:
        key = f"{self._address.prefix}:schema"
        if (found := client.get(key)) is not None:
            check_schema(found.decode(errors="replace"), f"the store at {self._address.shown}")
        else:
            # A server that is full or read-only can still be read.
            with suppress(ResponseError):
                client.set(key, SCHEMA, nx=True)


def _escape(name: str) -> str:
    return quote(name, safe="")


def _scan(server: Any, cursor: int, pattern: str, _client: Any) -> Any:
    return server.scan(cursor, pattern, count=10_000)


def _run_script(script: str, keys: Sequence[str], values: Sequence[object], client: Any) -> Any:
    # redis-py's `register_script` loads a script on every node of a Cluster, and so fails if any one is down.
    return client.eval(script, len(keys), *keys, *values)


def _risks(server: Any) -> list[str]:
    try:
        settings = server.config_get("appendonly", "appendfsync", "no-appendfsync-on-rewrite", "maxmemory*")
    except ResponseError:
        return [
            "Redis does not allow CONFIG GET, so its durability is unknown: "
            "check that it has appendonly yes, appendfsync always and maxmemory-policy noeviction."
        ]
    risks = []
    if settings.get("appendonly") != "yes":
        risks.append(
            "Redis has no append-only file, so a crash loses every calibration since its last snapshot: "
            "set appendonly yes and appendfsync always."
        )
    elif settings.get("appendfsync") != "always" or settings.get("no-appendfsync-on-rewrite") == "yes":
        risks.append(
            "Redis does not sync every write, so a power cut can lose the latest calibrations: "
            "set appendfsync always and no-appendfsync-on-rewrite no."
        )
    if settings.get("maxmemory") != "0" and settings.get("maxmemory-policy", "").startswith("allkeys"):
        risks.append("Redis evicts calibrations when its memory is full: set maxmemory-policy noeviction.")
    return risks

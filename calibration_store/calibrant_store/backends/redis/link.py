"""The connection to Redis, on which every call has a deadline."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, RedisCluster
from redis.exceptions import ReadOnlyError, RedisClusterException
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool

from calibrant_store.backends.contract import PATIENCE_SECONDS
from calibrant_store.backends.redis.address import Address
from calibrant_store.errors import StoreUnavailableError

Answer = TypeVar("Answer")

_THREADS = 16
_CONNECT_SECONDS = 0.75
_SENTINEL_SECONDS = 0.4
_FOLLOW_SECONDS = 0.1


class Link:
    """Calls run on the link's own threads. Socket timeouts alone cannot bound a call, because name lookup has
    none, and Sentinel and Cluster clients spend one on each node that they try."""

    def __init__(self, address: Address, greet: Callable[[Any], None]) -> None:
        """`greet(client)` must succeed once before any other call is made."""
        self._address, self._greet = address, greet
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="redis")
        self._lock = threading.Lock()
        self._client: Any = None

    def call(self, command: Callable[[Any], Answer]) -> Answer:
        future = self._threads.submit(lambda: command(self._connected()))
        try:
            return future.result(PATIENCE_SECONDS)
        except TimeoutError:
            future.cancel()
            cause = f"no answer within {PATIENCE_SECONDS} s"
        except (RedisError, RedisClusterException, OSError) as error:
            cause = self._address.scrub(str(error))
            if isinstance(error, ReadOnlyError) and not self._address.topology:
                # A managed Redis fails over by moving its name, and leaves open connections on what is now a replica.
                self._client.connection_pool.disconnect(inuse_connections=False)
        raise StoreUnavailableError(f"the store at {self._address.shown} is unavailable: {cause}")

    def send(self, command: Callable[[Any], object]) -> None:
        """Start a command whose outcome does not matter."""
        self._threads.submit(lambda: command(self._connected()))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        if self._client is not None:
            self._client.close()

    def _connected(self) -> Any:
        """The client, made on first use because a Cluster client cannot be made while the cluster is down."""
        if self._client is None:
            # Callers connect side by side: behind a lock, each would wait out the timeouts of those before it.
            client = _client(self._address)
            try:
                self._greet(client)
                with self._lock:
                    self._client = self._client or client
            finally:
                if self._client is not client:
                    client.close()
        return self._client


class _FollowingPool(SentinelConnectionPool):
    """After a planned failover the old primary accepts writes for several seconds, and then discards them.

    redis-py would keep using it, so this pool keeps asking the Sentinels which server is the primary.
    """

    _ask_at = 0.0

    def get_connection(self, *arguments: Any, **options: Any) -> Any:
        if time.monotonic() >= self._ask_at:
            self._ask_at = time.monotonic() + _FOLLOW_SECONDS
            try:
                self.get_master_address()  # type: ignore[no-untyped-call]
            except RedisError:
                # Without Sentinels there is no failover to follow, and open connections still work.
                self._ask_at = time.monotonic() + 10 * PATIENCE_SECONDS
        return super().get_connection(*arguments, **options)


def _client(address: Address) -> Any:
    # redis-py's own retries would outlast the deadline.
    common: dict[str, Any] = {"protocol": 2, "driver_info": None, "retry": Retry(NoBackoff(), 0), **address.tls}
    data: dict[str, Any] = {
        **common,
        "username": address.username,
        "password": address.password,
        "socket_timeout": PATIENCE_SECONDS,
        "socket_connect_timeout": _CONNECT_SECONDS,
    }
    if address.topology == "cluster":
        return RedisCluster(
            startup_nodes=[ClusterNode(*host) for host in address.hosts],  # type: ignore[no-untyped-call]
            # The URL's names still lead to the cluster after every node has changed its address.
            dynamic_startup_nodes=False,
            require_full_coverage=False,
            topology_refresh_min_interval=_FOLLOW_SECONDS,
            **data,
        )
    if address.topology == "sentinel":
        watching = {
            **common,
            "username": address.sentinel_username,
            "password": address.sentinel_password,
            "socket_timeout": _SENTINEL_SECONDS,
            "socket_connect_timeout": _SENTINEL_SECONDS,
        }
        sentinel = Sentinel(address.hosts, sentinel_kwargs=watching)
        return sentinel.master_for(address.service, connection_pool_class=_FollowingPool, db=address.database, **data)
    return Redis(*address.hosts[0], db=address.database, **data)

"""Redis and Valkey: standalone, behind Sentinel or as a Cluster, with or without TLS."""

from calibrant_store.backends.redis.backend import RedisBackend

__all__ = ["RedisBackend"]

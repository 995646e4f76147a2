"""The databases that can be a store. To add one, write a `Backend` whose constructor takes the URL, and list it."""

import re
from importlib import import_module

from calibrant_store.backends.contract import Backend
from calibrant_store.errors import StoreError

# URL scheme: module, class. A module is imported only when its URL is opened.
_BACKENDS = {
    r"sqlite": ("sqlite", "SQLiteBackend"),
    r"(redis|valkey)s?(\+sentinel|\+cluster)?": ("redis", "RedisBackend"),
}


def open_backend(url: str) -> Backend:
    for scheme, (module, name) in _BACKENDS.items():
        if re.match(f"(?:{scheme})://", url):
            backend: Backend = getattr(import_module(f"{__name__}.{module}"), name)(url)
            return backend
    raise StoreError(
        "the store must be a URL such as sqlite:///PATH, redis://HOST:PORT, rediss://HOST:PORT, "
        "redis+sentinel://HOST:PORT/SERVICE or redis+cluster://HOST:PORT"
    )

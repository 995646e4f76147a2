"""The event loop's access to the store, and whether the store is up."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from calibrant.monitoring import Monitor
from calibrant_store import Store, StoreError, StoreUnavailableError

log = logging.getLogger(__name__)

T = TypeVar("T")

_THREADS = 16


class StoreLink:
    """Once a read fails, others fail at once until a probe succeeds, so nothing queues behind a stalled store."""

    def __init__(self, store: Store, monitor: Monitor) -> None:
        self.store = store
        self._monitor = monitor
        self._threads = ThreadPoolExecutor(_THREADS, "store")
        self._failure: str | None = None
        self._failed_write: tuple[float, str] | None = None
        self.last_reached: float | None = None

    @property
    def up(self) -> bool:
        return self._failure is None

    async def read(self, call: Callable[[], T]) -> T:
        try:
            return await self._run(call)
        except StoreUnavailableError as error:
            self._record(str(error))
            raise

    async def write(self, call: Callable[[], T]) -> T:
        """Unlike a read's, a write's failure does not mark the store as down: a full disk can still be read."""
        return await self._run(self.guarded(call))

    def guarded(self, call: Callable[[], T]) -> Callable[[], T]:
        """A write that fails at once if the store has failed another one while this one waited for its turn."""
        queued = time.monotonic()

        def attempt() -> T:
            if self._failed_write is not None and self._failed_write[0] > queued:
                raise StoreUnavailableError(self._failed_write[1])
            try:
                return call()
            except StoreUnavailableError as error:
                self._failed_write = time.monotonic(), str(error)
                raise

        return attempt

    async def probe(self) -> None:
        try:
            await asyncio.to_thread(self.store.ping)
        except StoreError as error:
            self._record(str(error))
            return
        first = self.last_reached is None
        self._record(None)
        if first:
            with suppress(StoreError):
                for risk in await asyncio.to_thread(self.store.durability_risks):
                    log.warning("the store is not durable", extra={"cause": risk})

    def close(self) -> None:
        self._threads.shutdown()
        self.store.close()

    async def _run(self, call: Callable[[], T]) -> T:
        def attempt() -> T:
            self._require_up()
            return call()

        self._require_up()
        return await asyncio.get_running_loop().run_in_executor(self._threads, attempt)

    def _require_up(self) -> None:
        if (failure := self._failure) is not None:
            raise StoreUnavailableError(failure)

    def _record(self, failure: str | None) -> None:
        if failure is None:
            self.last_reached = time.monotonic()
            if not self.up:
                log.info("the store is reachable again")
        elif self.up:
            log.error("the store is unreachable", extra={"cause": failure})
        self._failure = failure
        self._monitor.store_health(self.up)

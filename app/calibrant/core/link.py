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
_PROBE_SECONDS = 0.2


class StoreLink:
    """Once a read fails, others fail at once until a probe succeeds, so nothing queues behind a stalled store."""

    def __init__(self, store: Store, monitor: Monitor) -> None:
        self.store = store
        self._monitor = monitor
        self._threads = ThreadPoolExecutor(_THREADS, "store")
        self._failure: str | None = None
        self.last_reached: float | None = None

    @property
    def up(self) -> bool:
        return self._failure is None

    async def read(self, call: Callable[[], T]) -> T:
        try:
            return await self.write(call)
        except StoreUnavailableError as error:
            self._record(str(error))
            raise

    async def write(self, call: Callable[[], T]) -> T:
        """Unlike a read's, a write's failure does not mark the store as down: a full disk can still be read."""
        self._require_up()
        return await asyncio.get_running_loop().run_in_executor(self._threads, self.guarded(call))

    def guarded(self, call: Callable[[], T]) -> Callable[[], T]:
        """`call`, failing at once if the store has gone down by the time that its turn comes."""

        def attempt() -> T:
            self._require_up()
            return call()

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

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            await self.probe()

    def close(self) -> None:
        self._threads.shutdown()
        self.store.close()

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

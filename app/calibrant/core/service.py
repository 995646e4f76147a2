"""One serving process's parts, wired together, and the chores that keep them current."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from calibrant.core.backlog import Backlog
from calibrant.core.cache import DomainCache
from calibrant.core.catalog import Catalog
from calibrant.core.domains import Domains
from calibrant.core.evaluator import Evaluator
from calibrant.core.lanes import Lane
from calibrant.core.link import StoreLink
from calibrant.core.predictor import Predictor
from calibrant.core.targets import Targets
from calibrant.core.writer import Writer
from calibrant.devices import Devices
from calibrant.errors import UnavailableError
from calibrant.monitoring import Monitor
from calibrant.settings import Settings
from calibrant_store import open_store

log = logging.getLogger(__name__)

_LONG_WORK_THREADS = 2
_PROBE_SECONDS = 0.2
_REVIEW_SECONDS = 0.5
_SCAN_SECONDS = 0.5
_MONITOR_SECONDS = 1.0


class Service:
    """`shared` is a folder through which several workers pool their metrics."""

    def __init__(self, settings: Settings, *, fit_process: bool, shared: Path | None) -> None:
        self.settings = settings
        self.catalog = Catalog(settings, Devices.named(settings.device))
        store = open_store(settings.store, keep_versions=settings.keep_versions)
        self.monitor = Monitor(settings, store, self.catalog.names, shared)
        self._link = StoreLink(store, self.monitor)
        self._cache = DomainCache(self._link, settings, self.monitor)
        self._lane = Lane("predictions", _LONG_WORK_THREADS, settings.max_pending, settings.max_wait)
        self.backlog = Backlog(settings)
        self.targets = Targets(self.catalog, self._cache)
        self.predictor = Predictor(settings, self.targets, self._lane, self.monitor)
        self.evaluator = Evaluator(settings, self.targets, self._link, self._lane)
        self.writer = Writer(settings, self.catalog, self._link, self.monitor, fit_process=fit_process)
        self.domains = Domains(self.targets, self._link, self.writer, self._lane)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await asyncio.gather(asyncio.to_thread(self.catalog.scan), self._link.probe())
        chores = [
            asyncio.create_task(chore)
            for chore in (
                _repeat(self._link.probe, _PROBE_SECONDS),
                _repeat(self._cache.review, _REVIEW_SECONDS),
                _repeat(lambda: asyncio.to_thread(self.catalog.scan), _SCAN_SECONDS),
                _repeat(lambda: asyncio.to_thread(self.monitor.tick), _MONITOR_SECONDS),
            )
        ]
        try:
            yield
        finally:
            for chore in chores:
                chore.cancel()
            self.writer.close()
            self._lane.close()
            self._link.close()

    def readiness(self) -> Literal["ready", "degraded"]:
        """A replica stays in service through a store's outage for as long as it has cached domains to answer."""
        if self._link.up:
            return "ready"
        reached = self._link.last_reached
        if len(self._cache) and reached is not None and time.monotonic() - reached < self.settings.max_stale:
            return "degraded"
        raise UnavailableError("store_unavailable", "the store cannot be reached; the service's log has the cause")


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except Exception:
            log.exception("a background chore failed")

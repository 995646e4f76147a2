"""Writes to domains. Each is acknowledged only once no replica can serve what it replaced."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from calibrant.core.catalog import Catalog
from calibrant.core.fitter import Fitter, LargeFitError, Order, Outcome
from calibrant.core.lanes import Lane
from calibrant.core.link import StoreLink
from calibrant.core.worker import Worker
from calibrant.lease import OUTLAST_LEASE
from calibrant.monitoring import Monitor
from calibrant.settings import Settings

# Parsing holds the GIL for about a millisecond a mebibyte.
_LARGE_BODY = 8 * 2**20


class Writer:
    """Small and large fits queue apart, so that a small one never waits for a large one."""

    def __init__(
        self, settings: Settings, catalog: Catalog, link: StoreLink, monitor: Monitor, *, fit_process: bool
    ) -> None:
        self._link, self._monitor = link, monitor
        self._fitter = Fitter(settings, catalog, link.store, large=not fit_process)
        self._worker = Worker(settings) if fit_process else None
        self._small = Lane("calibrations", 1, settings.max_fits)
        self._large = Lane("large calibrations", 1, settings.max_fits)

    async def calibrate(self, order: Order) -> dict[str, Any]:
        await self._link.read(self._link.store.ping)
        outcome = await self._fit(order)
        if outcome.seconds is not None:
            self._monitor.fit(outcome.answer["method"], outcome.seconds)
        if not outcome.fresh:
            await asyncio.sleep(OUTLAST_LEASE)
        return outcome.answer

    async def change(self, write: Callable[[], None]) -> None:
        """Run a write that moves or removes a pointer."""
        await self._link.write(write)
        await asyncio.sleep(OUTLAST_LEASE)

    def close(self) -> None:
        self._small.close()
        self._large.close()
        if self._worker is not None:
            self._worker.close()

    async def _fit(self, order: Order) -> Outcome:
        worker = self._worker
        if worker is None or len(order.body) <= _LARGE_BODY:
            with suppress(LargeFitError):
                return await self._small.run(self._link.guarded(lambda: self._fitter.fulfil(order)))
        assert worker is not None
        return await self._large.run(self._link.guarded(lambda: worker.fulfil(order)))

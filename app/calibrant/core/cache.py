"""Calibrations held in process, under a lease.

A replica trusts what it read of a domain for `LEASE` seconds, counted from before the read. A write that changes
what a replica may hold is acknowledged one lease after it commits, so no replica that can reach the store serves
an older version after that.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from calibrant.core.link import StoreLink
from calibrant.lease import LEASE
from calibrant.monitoring import Monitor
from calibrant.records import Fitted, decode_fitted
from calibrant.settings import Settings
from calibrant_store import Key, NotFoundError, StoreUnavailableError

T = TypeVar("T")

# One read renews the leases of this many recently used domains, so busy ones do not each cost a read.
_RENEWED_TOGETHER = 256
_RECENT = 1.0
# A lease in use is renewed this long before it ends, so that requests do not stop for the read.
_EARLY = 0.01

# A domain, and the version that was asked for, or None for the active one.
Slot = tuple[Key, int | None]


@dataclass(slots=True)
class Lease:
    version: int
    fitted: Fitted
    expires: float
    used: float


class DomainCache:
    """Least recently used first, bounded in bytes. Absent domains are not cached, so a first write need not wait."""

    def __init__(self, link: StoreLink, settings: Settings, monitor: Monitor) -> None:
        self._link, self._store, self._settings, self._monitor = link, link.store, settings, monitor
        self._leases: OrderedDict[Slot, Lease] = OrderedDict()
        self._bytes = 0
        self._reads: dict[Slot | None, asyncio.Task[Any]] = {}
        self._expired: set[Slot] = set()
        self._unreviewed: list[Slot] = []

    def __len__(self) -> int:
        return len(self._leases)

    def held(self, slot: Slot, arrived: float) -> Lease | None:
        """The cached calibration, if its lease was running when the request arrived."""
        lease = self._leases.get(slot)
        if lease is None or lease.expires <= arrived:
            return None
        if lease.expires < arrived + _EARLY and slot[1] is None and None not in self._reads:
            self._expired.add(slot)
            self._start(None, self._renew)
        return self._use(slot, lease, arrived)

    async def fetch(self, slot: Slot, arrived: float) -> tuple[Lease, bool]:
        """The calibration as of `arrived` or later, and whether it is stale because the store cannot be reached."""
        try:
            while slot in self._leases and slot[1] is None:
                if lease := self.held(slot, arrived):
                    return lease, False
                self._expired.add(slot)
                await self._shared(None, self._renew)
            return self.held(slot, arrived) or await self._load_since(slot, arrived), False
        except StoreUnavailableError:
            lease = self._leases.get(slot)
            if lease is None or arrived - lease.expires > self._settings.max_stale:
                raise
            return self._use(slot, lease, arrived), True

    async def review(self) -> None:
        """Check the next few domains, used or not, so that an outage finds idle ones neither old nor replaced."""
        self._unreviewed = self._unreviewed or [slot for slot in self._leases if slot[1] is None]
        if self._unreviewed and self._link.up:
            self._expired.update(self._unreviewed[-_RENEWED_TOGETHER:])
            del self._unreviewed[-_RENEWED_TOGETHER:]
            with suppress(StoreUnavailableError):
                await self._shared(None, self._renew)

    def _use(self, slot: Slot, lease: Lease, arrived: float) -> Lease:
        lease.used = arrived
        self._leases.move_to_end(slot)
        self._monitor.cache(True)
        return lease

    async def _load_since(self, slot: Slot, arrived: float) -> Lease:
        self._monitor.cache(False)
        load = partial(self._load, slot)
        if slot in self._reads:
            # That read began before this request, so it may be too old, or have missed a first write. The next cannot.
            with suppress(NotFoundError):
                lease = await self._shared(slot, load)
                if lease.expires > arrived:
                    return lease
        return await self._shared(slot, load)

    async def _shared(self, name: Slot | None, read: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Join the read of that name that is under way, or start it."""
        if name not in self._reads:
            self._start(name, read)
        result: T = await asyncio.shield(self._reads[name])
        return result

    def _start(self, name: Slot | None, read: Callable[[], Coroutine[Any, Any, T]]) -> None:
        async def run() -> T:
            try:
                return await read()
            finally:
                del self._reads[name]

        task = self._reads[name] = asyncio.create_task(run())
        # An early renewal may have no waiter. The link has logged its failure, which asyncio need not do again.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def _load(self, slot: Slot) -> Lease:
        key, version = slot
        # A named version never changes, so its lease is renewed by finding that it is still retained.
        known = None if version is None else self._leases.get(slot)

        def read() -> tuple[int, Fitted]:
            if known is not None and any(
                (entry.version, entry.digest) == (known.version, known.fitted.digest)
                for entry in self._store.versions(key)
            ):
                return known.version, known.fitted
            pointer, blob = self._store.record(key, version)
            return pointer.version, decode_fitted(blob, pointer.digest)

        started = time.monotonic()
        try:
            lease = Lease(*await self._link.read(read), expires=started + LEASE, used=started)
        except NotFoundError:
            self._drop(slot)
            raise
        self._keep(slot, lease)
        return lease

    async def _renew(self) -> None:
        started = time.monotonic()
        recent = islice(reversed(self._leases.items()), _RENEWED_TOGETHER)
        slots = self._expired.union(
            slot for slot, lease in recent if slot[1] is None and lease.used > started - _RECENT
        )
        self._expired = set()
        held = [(slot, self._leases[slot]) for slot in slots if slot in self._leases]
        pointers = await self._link.read(lambda: self._store.pointers([key for (key, _), _ in held]))
        for (slot, lease), pointer in zip(held, pointers, strict=True):
            if pointer is not None and pointer.digest == lease.fitted.digest:
                lease.version, lease.expires = pointer.version, started + LEASE
            elif self._leases.get(slot) is lease:
                self._drop(slot)

    def _keep(self, slot: Slot, lease: Lease) -> None:
        self._drop(slot)
        if lease.fitted.size > self._settings.cache_bytes:
            return
        self._leases[slot] = lease
        self._bytes += lease.fitted.size
        while self._bytes > self._settings.cache_bytes:
            self._drop(next(iter(self._leases)))
        self._monitor.cache_size(self._bytes)

    def _drop(self, slot: Slot) -> None:
        if lease := self._leases.pop(slot, None):
            self._bytes -= lease.fitted.size
            self._monitor.cache_size(self._bytes)

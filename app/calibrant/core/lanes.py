"""Bounded queues for work that leaves the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from calibrant.errors import UnavailableError

T = TypeVar("T")


def overloaded(what: str) -> UnavailableError:
    return UnavailableError("overloaded", f"too many {what} are waiting: retry after a moment, or add replicas")


class Lane:
    """Runs calls in threads. Refuses one when `capacity` are unfinished, or after `patience` seconds unstarted."""

    def __init__(self, what: str, threads: int, capacity: int, patience: float | None = None) -> None:
        self._what, self._capacity, self._patience = what, capacity, patience
        self._executor = ThreadPoolExecutor(threads, what)
        self._turns = asyncio.Semaphore(threads)
        self._unfinished = 0

    async def run(self, call: Callable[[], T]) -> T:
        if self._unfinished >= self._capacity:
            raise overloaded(self._what)
        self._unfinished += 1
        try:
            await self._take_turn()
            try:
                return await asyncio.get_running_loop().run_in_executor(self._executor, call)
            finally:
                self._turns.release()
        finally:
            self._unfinished -= 1

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    async def _take_turn(self) -> None:
        try:
            async with asyncio.timeout(self._patience if self._turns.locked() else None):
                await self._turns.acquire()
        except TimeoutError:
            raise overloaded(self._what) from None

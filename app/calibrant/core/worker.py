"""The process in which large fits run, so that they hold neither the serving process's GIL nor all of its cores."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache

import torch

from calibrant.core.catalog import Catalog
from calibrant.core.fitter import Fitter, Order, Outcome
from calibrant.devices import Devices
from calibrant.errors import UnavailableError
from calibrant.process import prepare_process
from calibrant.settings import Settings
from calibrant_store import open_store

_NICENESS = 10


class Worker:
    """Started by the first order, and again if it dies. One thread at a time may call it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool: ProcessPoolExecutor | None = None

    def fulfil(self, order: Order) -> Outcome:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (self._settings,))
        try:
            return self._pool.submit(_fulfil, self._settings, order).result()
        except BrokenProcessPool:
            self.close()
            raise UnavailableError(
                "fit_interrupted", "the fitting process ended, perhaps for lack of memory: retry, or send fewer rows"
            ) from None
        except torch.OutOfMemoryError:
            self.close()  # The error's traceback still holds the fit's tensors.
            raise

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None


def _start(settings: Settings) -> None:
    # A signal to the whole process group must let the fit in hand finish. The parent's end is what ends this one.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    prepare_process(settings)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@cache
def _fitter(settings: Settings) -> Fitter:
    store = open_store(settings.store, keep_versions=settings.keep_versions)
    return Fitter(settings, Catalog(settings, Devices.named(settings.device)), store, large=True)


def _fulfil(settings: Settings, order: Order) -> Outcome:
    try:
        return _fitter(settings).fulfil(order)
    finally:
        torch.cuda.empty_cache()  # What this idle process kept, the serving process could not use.

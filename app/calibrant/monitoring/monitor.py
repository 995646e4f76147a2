"""The one object that the service reports to."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import Metric

from calibrant.monitoring.domain_metrics import Listing, domain_metrics
from calibrant.monitoring.drift import Sampler
from calibrant.monitoring.histogram import BATCH_REQUESTS, FIT_SECONDS, REQUEST_SECONDS, Histogram
from calibrant.monitoring.service_metrics import service_metrics
from calibrant.monitoring.snapshot import Exchange, Snapshot
from calibrant.settings import Settings
from calibrant_models import forecast, surrogate, whitening
from calibrant_store import Store, StoreError

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4

# These series start at 0, because Prometheus sees no increase in a counter that first appears at 1.
_ROUTES = ("/predict", "/calibrate", "/evaluate", "/v2/models/{model}/infer", "other")
_STATUSES = (200, 400, 401, 403, 404, 409, 413, 422, 500, 503)

_RELIST_SECONDS = 10.0


class Monitor:
    """Counts on the event loop, without locks. `tick` and `render` do the rest, and belong in a thread.

    `shared` is a folder, empty at start-up, that all the workers of one service can write to.
    """

    def __init__(
        self, settings: Settings, store: Store, model_names: Callable[[], Sequence[str]], shared: Path | None
    ) -> None:
        self._store, self._model_names, self._limit = store, model_names, settings.max_metric_domains
        self._exchange = Exchange(shared)
        self._publishing = threading.Lock()
        self._listing = Listing()
        self._listed_time = -math.inf

        methods = {*surrogate.METHODS, *forecast.METHODS, *whitening.METHODS} - {"auto"}
        self._fits = _histograms(FIT_SECONDS, sorted(methods))
        self._requests = _histograms(REQUEST_SECONDS, _ROUTES)
        self._statuses = defaultdict(dict[int, int], {route: dict.fromkeys(_STATUSES, 0) for route in _ROUTES})
        self._batches = Histogram(BATCH_REQUESTS)
        self._cache_hits = self._cache_misses = self._cache_bytes = 0
        self._store_up = True
        self._sampler = Sampler(self._limit)
        self.served = self._sampler.served

        self._registry = CollectorRegistry()
        self._registry.register(self)

    def request(self, route: str, status: int, seconds: float) -> None:
        """`route` must come from a fixed set, such as path templates: each one becomes a label value."""
        statuses = self._statuses[route]
        statuses[status] = statuses.get(status, 0) + 1
        self._requests[route].observe(seconds)

    def batch(self, requests: int) -> None:
        self._batches.observe(requests)

    def fit(self, method: str, seconds: float) -> None:
        self._fits[method].observe(seconds)

    def cache(self, hit: bool) -> None:
        if hit:
            self._cache_hits += 1
        else:
            self._cache_misses += 1

    def cache_size(self, size: int) -> None:
        self._cache_bytes = size

    def store_health(self, up: bool) -> None:
        self._store_up = up

    def tick(self) -> None:
        """Take in the sampled predictions and publish this worker's totals. Call it each second."""
        self._publish()
        # Below the limit every domain has a window, and the store need not be asked which deserve one.
        if self._sampler.full and time.monotonic() - self._listed_time > _RELIST_SECONDS:
            self._relist()

    def render(self) -> bytes:
        """The body of /metrics, for all workers together."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """prometheus-client's collector interface."""
        store_read = self._relist()
        self._publish()
        workers = self._exchange.gather()
        yield from service_metrics(workers, store_read)
        yield from domain_metrics(self._listing, workers)

    def _relist(self) -> bool:
        """Whether the store could be read. If not, the last listing stands, so that domains' alerts do not flap."""
        self._listed_time = time.monotonic()
        try:
            self._listing = Listing.read(self._store, self._model_names(), self._limit)
        except StoreError:
            return False
        if self._sampler.full:
            self._sampler.watch(entry.key for entry in self._listing.entries)
        return True

    def _publish(self) -> None:
        # Under one lock, so that a slow tick cannot overwrite a scrape's newer totals. The event loop may add
        # keys meanwhile, hence the copies, which are atomic.
        with self._publishing:
            now = time.monotonic()
            snapshot = Snapshot(
                time=now,
                statuses={route: statuses.copy() for route, statuses in self._statuses.copy().items()},
                requests={route: histogram.tally(now) for route, histogram in self._requests.copy().items()},
                fits={method: histogram.tally(now) for method, histogram in self._fits.copy().items()},
                batches=self._batches.tally(now),
                cache_hits=self._cache_hits,
                cache_misses=self._cache_misses,
                cpu_seconds=time.process_time(),
                cache_bytes=self._cache_bytes,
                store_up=self._store_up,
                readings=self._sampler.read(now),
            )
            self._exchange.publish(snapshot)


def _histograms(bounds: Sequence[float], names: Sequence[str]) -> defaultdict[str, Histogram]:
    return defaultdict(lambda: Histogram(bounds), {name: Histogram(bounds) for name in names})

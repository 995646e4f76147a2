"""The service's own metrics, summed over its workers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from calibrant.monitoring.histogram import BATCH_REQUESTS, FIT_SECONDS, REQUEST_SECONDS, add_tallies
from calibrant.monitoring.snapshot import Snapshot, Tally


def service_metrics(workers: Sequence[Snapshot], store_read: bool) -> Iterator[Metric]:
    """Counters include workers that have died, so that they never fall. Gauges of present state do not."""
    yield _requests(workers)
    yield from _timings("request", "route", REQUEST_SECONDS, [worker.requests for worker in workers])
    yield from _timings("fit", "method", FIT_SECONDS, [worker.fits for worker in workers])

    batches = HistogramMetricFamily("calibrant_batch_requests", "Requests that shared one forward pass.")
    add_tallies(batches, [], BATCH_REQUESTS, [worker.batches for worker in workers])
    yield batches

    lookups = CounterMetricFamily("calibrant_cache_lookups", "Look-ups of cached calibrations.", labels=["result"])
    lookups.add_metric(["hit"], sum(worker.cache_hits for worker in workers))
    lookups.add_metric(["miss"], sum(worker.cache_misses for worker in workers))
    yield lookups
    cpu_seconds = sum(worker.cpu_seconds for worker in workers)
    yield CounterMetricFamily("calibrant_cpu_seconds", "CPU time of the serving processes.", cpu_seconds)

    live = [worker for worker in workers if worker.live]
    store_up = store_read and all(worker.store_up for worker in live)
    yield GaugeMetricFamily("calibrant_workers", "Serving processes that are alive.", len(live))
    yield GaugeMetricFamily("calibrant_store_up", "1 if the store answers every worker.", store_up)
    yield GaugeMetricFamily("calibrant_cache_bytes", "Cached calibrations.", sum(worker.cache_bytes for worker in live))


def _requests(workers: Sequence[Snapshot]) -> Metric:
    totals: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for worker in workers:
        for route, statuses in worker.statuses.items():
            totals[route].update(statuses)
    family = CounterMetricFamily("calibrant_requests", "Requests answered.", labels=["route", "status"])
    for route, statuses in totals.items():
        for status, count in statuses.items():
            family.add_metric([route, str(status)], count)
    return family


def _timings(job: str, label: str, bounds: Sequence[float], workers: Sequence[Mapping[str, Tally]]) -> Iterator[Metric]:
    """A histogram for Prometheus to take quantiles of, and a gauge that can be read as it stands."""
    histogram = HistogramMetricFamily(f"calibrant_{job}_duration_seconds", f"Time for each {job}.", labels=[label])
    gauge = GaugeMetricFamily(
        f"calibrant_{job}_latency_seconds", f"Mean time for a {job}, in the last second that had one.", labels=[label]
    )
    for value in sorted({value for worker in workers for value in worker}):
        tallies = [worker[value] for worker in workers if value in worker]
        add_tallies(histogram, [value], bounds, tallies)
        latest = max(tallies, key=lambda tally: tally.latest_time).latest_mean
        if latest is not None:
            gauge.add_metric([value], latest)
    yield histogram
    yield gauge

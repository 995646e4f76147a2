"""A histogram that is cheap enough for the hot path, and its Prometheus form."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from calibrant.monitoring.snapshot import Tally

REQUEST_SECONDS = (25e-6, 5e-5, 1e-4, 25e-5, 5e-4, 1e-3, 25e-4, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
FIT_SECONDS = (1e-3, 25e-4, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300)
BATCH_REQUESTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Histogram:
    """One thread observes and another tallies. Neither writes what the other writes, so there is no lock."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = [float(bound) for bound in bounds]
        self._counts = [0] * (len(bounds) + 1)
        self._total = 0.0
        self._tally = Tally(counts=self._counts.copy(), total=0.0, latest_mean=None, latest_time=0.0)

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._total += value

    def tally(self, now: float) -> Tally:
        counts, total = self._counts.copy(), self._total
        if added := sum(counts) - sum(self._tally.counts):
            mean = (total - self._tally.total) / added
            self._tally = Tally(counts=counts, total=total, latest_mean=mean, latest_time=now)
        return self._tally


def add_tallies(
    family: HistogramMetricFamily, labels: Sequence[str], bounds: Sequence[float], tallies: Sequence[Tally]
) -> None:
    """Add the sum of several workers' tallies to `family` as one series."""
    counts = [sum(tally.counts[bucket] for tally in tallies) for bucket in range(len(bounds) + 1)]
    edges = [floatToGoString(bound) for bound in (*bounds, float("inf"))]  # type: ignore[no-untyped-call]
    family.add_metric(labels, list(zip(edges, accumulate(counts), strict=True)), sum(tally.total for tally in tallies))

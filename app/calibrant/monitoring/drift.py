"""How far a domain's served predictions have moved from the outputs that it was calibrated on.

Drift describes the mix of queries, not the accuracy of the answers: no label is involved.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calibrant.monitoring.snapshot import Reading
from calibrant_store import Key

ROWS_PER_TICK = 32
MAX_OUTPUTS = 512
MIN_ROWS = 16
HALF_LIFE_SECONDS = 600.0
IDLE_SECONDS = 3600.0
# In standard deviations. One wild prediction would otherwise swell the noise floor, and hide real drift, for hours.
_CLIP = 100.0

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Baseline:
    """The mean and standard deviation (d,) of a calibration's outputs, and the source scale (d,), which is positive."""

    digest: str
    mean: Floats
    spread: Floats
    scale: Floats
    n_samples: int


class Window:
    """Time-discounted moments of a sample of one calibration's predictions.

    The event loop calls `offer`, and one other thread calls `read`. They share only a queue, running totals
    that the loop alone writes, and a quota for which a lost update costs a few rows of the sample.
    """

    def __init__(self, baseline: Baseline, random: np.random.Generator) -> None:
        self.digest = baseline.digest
        self._random = random
        self._n_samples = baseline.n_samples
        self._columns = slice(None, None, math.ceil(len(baseline.mean) / MAX_OUTPUTS))
        # New arrays, because a view would keep the whole record alive after the cache has dropped it.
        self._centre = baseline.mean[self._columns].copy()
        self._unit = np.maximum(baseline.scale, baseline.spread)[self._columns].copy()
        self._variance = (baseline.spread[self._columns] / self._unit) ** 2

        self._queue: deque[Floats] = deque()
        self._quota = ROWS_PER_TICK
        self._rows = self._unfamiliar_rows = 0

        self._folded_counts = np.zeros(2)
        self._folded_time = -math.inf
        self._counts = np.zeros(2)
        self._powers = np.zeros((2, len(self._centre)))
        self._weight = self._squared_weight = 0.0
        self._latest: dict[str, float | None] = {}

    def offer(self, outputs: Floats, unfamiliar_rows: int) -> None:
        """Count every row of `outputs` (n, d), and copy some while this tick's quota lasts."""
        self._rows += len(outputs)
        self._unfamiliar_rows += unfamiliar_rows
        if self._quota > 0:
            rows = outputs[:, self._columns]
            if len(rows) > ROWS_PER_TICK:
                # At random, because a stride would meet the same hour of every day in a periodic batch.
                rows = rows[self._random.choice(len(rows), ROWS_PER_TICK, replace=False)]
            self._quota -= len(rows)
            self._queue.append(rows.copy())

    def read(self, key: Key, now: float) -> Reading | None:
        """Take in what was offered since the last call. None means that the domain is idle."""
        if self._queue:
            self._fold(now)
            self._latest = self._figures()
        self._quota = ROWS_PER_TICK
        if now - self._folded_time >= IDLE_SECONDS:
            return None
        rows, unfamiliar_rows = (self._decay(now) * self._counts).tolist()
        return Reading(key=key, digest=self.digest, rows=rows, unfamiliar_rows=unfamiliar_rows, **self._latest)

    def _decay(self, now: float) -> float:
        return math.exp2((self._folded_time - now) / HALF_LIFE_SECONDS)

    def _fold(self, now: float) -> None:
        rows = np.concatenate([self._queue.popleft() for _ in range(len(self._queue))])
        with np.errstate(over="ignore"):
            z = np.clip((rows - self._centre) / self._unit, -_CLIP, _CLIP)
        decay = self._decay(now)
        counts = np.array([self._rows, self._unfamiliar_rows], dtype=np.float64)
        self._counts = decay * self._counts + counts - self._folded_counts
        self._powers = decay * self._powers + np.array([z.sum(0), (z**2).sum(0)])
        self._weight = decay * self._weight + len(z)
        self._squared_weight = decay**2 * self._squared_weight + len(z)
        self._folded_counts, self._folded_time = counts, now

    def _figures(self) -> dict[str, float | None]:
        """With z the predictions less the calibration mean, and means taken over outputs:

            drift² = mean(z̄²),    floor² = mean(max(var z, var of calibration outputs))·(1/m + 1/n).

        The floor is the drift expected of m calibration rows and n effective served rows from one distribution.
        Taking the larger variance keeps it honest when either sample is too small to have seen the tails.
        """
        effective_rows = self._weight**2 / self._squared_weight
        if effective_rows < MIN_ROWS:
            return {}
        mean, mean_square = self._powers / self._weight
        variance = np.maximum(mean_square - mean**2, 0.0)
        noise = np.maximum(variance, self._variance).mean() * (1 / self._n_samples + 1 / effective_rows)
        return {
            "drift": math.sqrt(np.mean(mean**2)),
            "noise_floor": math.sqrt(noise),
            "spread_ratio": math.sqrt(variance.sum() / self._variance.sum()) if self._variance.sum() > 1e-24 else None,
        }


class Sampler:
    """A window for each of at most `limit` domains: the first to be served, until `watch` names others."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._windows: dict[Key, Window | None] = {}
        self._random = np.random.default_rng(0)

    @property
    def full(self) -> bool:
        return len(self._windows) >= self._limit

    def served(self, key: Key, baseline: Baseline | None, outputs: Floats, unfamiliar_rows: int) -> None:
        """Note predictions (n, d) of a domain's active version, `unfamiliar_rows` of which drew a warning."""
        if baseline is None:
            return
        window = self._windows.get(key)
        if window is None or window.digest != baseline.digest:
            if key not in self._windows and self.full:
                return
            window = self._windows[key] = Window(baseline, self._random)
        window.offer(outputs, unfamiliar_rows)

    def watch(self, keys: Iterable[Key]) -> None:
        """Keep a place for each of `keys`, and forget every other domain."""
        self._windows = {key: self._windows.get(key) for key in keys}

    def read(self, now: float) -> list[Reading]:
        windows = self._windows.copy()
        return [reading for key, window in windows.items() if window and (reading := window.read(key, now))]

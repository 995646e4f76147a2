"""The method of analogues: the median of what followed the most similar windows of the context.

It makes no one-step errors to compound, so it suits shapes that recur but that no smooth map draws, such as a pulse.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from calibrant_models.arrays import Array, namespace
from calibrant_models.forecast.backtest import Backtest, Candidate
from calibrant_models.forecast.dynamics import Dynamics, Starts
from calibrant_models.forecast.indexing import beside, like
from calibrant_models.forecast.neighbours import Library, barred_scores, nudged

_ROWS = 8192
_WINDOW_VALUES = 256


class Analogues(Dynamics, kind="forecast_analogues"):
    """Forecasts `stride` steps at a time from `count` of the windows of `states` that close at `ends`.

    With `level`, windows are compared, and their futures are taken, relative to their own recent mean.
    `held_out`, in a back-test, is the range of rows that each fold may not retrieve.
    """

    states: Array
    ends: Array
    lags: int
    stride: int
    count: int
    level: bool
    held_out: Array | None

    @property
    def method(self) -> str:
        return "analogues"

    @property
    def window(self) -> int:
        return self.lags

    def work(self, steps: int) -> int:
        return int(-(-steps // self.stride) * len(self.ends) * (self.lags * self.states.shape[1] + 32))

    def derived_bytes(self) -> int:
        return Library.size(len(self.ends), self.lags * self.states.shape[1])

    def pick(self, index: Any) -> Self:
        assert self.held_out is not None
        held_out = self.held_out[index]
        return replace(self, held_out=held_out if held_out.ndim > 1 else None)

    @cached_property
    def _library(self) -> tuple[Library, Array]:
        points, levels = self._describe(
            self.states[self.ends[:, None] + beside(np.arange(1 - self.lags, 1), self.ends)]
        )
        return Library(points), levels

    def _describe(self, windows: Array) -> tuple[Array, Array]:
        """(..., lags, d) windows as points to compare, with older rows faded, and their (..., 1, d) levels."""
        xp = namespace(windows)
        fading = xp.exp(1.5 * xp.arange(1 - self.lags, 1, **like(windows)) / self.lags)
        levels = (fading @ windows)[..., None, :] * (self.level / fading.sum())
        return ((windows - levels) * fading[:, None]).reshape(*windows.shape[:-2], -1), levels

    def roll(self, starts: Starts) -> Array:
        xp, (library, levels) = namespace(self.states), self._library
        ahead = beside(np.arange(1, self.stride + 1), self.ends)
        barred = 0 if self.held_out is None else barred_scores(self.ends, self.ends + self.stride - 1, self.held_out)
        # Equal windows are common in counts. The nudge picks the latest of them, whatever the rounding.
        barred = barred - 1e-10 * xp.arange(len(self.ends), **like(levels))
        recent, blocks = starts.states[..., -self.lags :, :], []
        for step in range(0, starts.steps, self.stride):
            points, level = self._describe(recent)
            found = _smallest(
                library.scores(nudged(points, step) if step % 32 < self.stride else points) + barred, self.count
            )
            futures = self.states[self.ends[found][..., None] + ahead] - levels[found]
            blocks.append(_median(futures) + level)
            recent = xp.broadcast_to(recent, (*blocks[-1].shape[:-2], *recent.shape[-2:]))
            recent = xp.concatenate([recent, blocks[-1]], -2)[..., -self.lags :, :]
        return xp.concatenate(blocks, -2)[..., : starts.steps, :]


def _smallest(scores: Array, count: int) -> Array:
    if isinstance(scores, torch.Tensor):
        return scores.topk(count, largest=False).indices
    return np.argpartition(scores, count - 1)[..., :count]


def _median(futures: Array) -> Array:
    """Over the third axis from the end, whose length is odd."""
    return (
        futures.median(-3).values
        if isinstance(futures, torch.Tensor)
        else np.sort(futures, -3)[..., futures.shape[-3] // 2, :, :]
    )


def search_analogues(backtest: Backtest) -> list[Candidate]:
    """Back-test a few windows and counts on the latest rows; nothing, where there are inputs or too few rows."""
    context, candidates = backtest.context, []
    first = max(0, len(context.rows) - _ROWS)
    for lags, count, level in ((8, 25, False), (32, 5, True), (32, 25, True), (32, 5, False)):
        ends = np.flatnonzero((context.before >= lags) & (context.after >= backtest.horizon))
        ends = ends[ends >= first + lags - 1]
        if context.inputs or lags > min(backtest.past, _WINDOW_VALUES // context.channels) or len(ends) < 8 * count:
            continue
        model = Analogues(
            states=context.states[first:],
            ends=context.tensor(ends - first),
            lags=lags,
            stride=backtest.horizon,
            count=count,
            level=level,
            held_out=backtest.held_out(1) - first,
        )
        label = f"median of {count} analogues of {lags} lags" + (", shifted to the level" if level else "")
        candidates += backtest.score(model, [label])
    return candidates

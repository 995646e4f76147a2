"""Repair of damaged trajectories: missing values are filled, and isolated spikes are treated as missing."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from calibrant_models.arrays import Floats
from calibrant_models.errors import InvalidInputError
from calibrant_models.forecast.indexing import Indices, Mask
from calibrant_models.forecast.interpolation import ORDER, Interpolator
from calibrant_models.forecast.spikes import find_spikes
from calibrant_models.method import Notice

_LONG_GAP = 16  # a longer gap is bridged by a straight line, and no model learns from it
_MIN_ROWS = 64  # fewer rows cannot tell a spike from the signal


@dataclass(frozen=True)
class Repair:
    """`values` is complete; `rows` marks the rows that changed. `before` and `after` are as in `Context`.

    `guessed`, (rows, channels), marks the values that had no near neighbours to go by: long gaps, and the very end.
    """

    values: Floats
    rows: Mask
    guessed: Mask
    before: Indices
    after: Indices
    missing: int
    spikes: int
    spike_rows: Indices

    def notices(self) -> list[Notice]:
        notices = []
        if self.missing:
            notices.append(
                Notice("missing_values", f"{self.missing} missing values were filled from their neighbours.")
            )
        if self.spikes:
            rows = ", ".join(map(str, self.spike_rows[:10])) + (", ..." if len(self.spike_rows) > 10 else "")
            message = f"{self.spikes} isolated spikes were replaced (rows {rows}). Set despike to false to keep them."
            notices.append(Notice("spikes_removed", message))
        return notices


def repair(values: Floats, lengths: Indices, *, despike: bool) -> Repair:
    """Repair (rows, channels) `values`, which are trajectories of `lengths` rows end to end."""
    starts = np.zeros(len(values), dtype=bool)
    starts[np.cumsum(lengths) - lengths] = True
    columns = np.array(values.T, order="C")
    holes = np.isnan(columns)
    bridged, trailing, spikes = (np.zeros_like(holes) for _ in range(3))
    for number, (column, missing) in enumerate(zip(columns, holes, strict=True)):
        if missing.all():
            raise InvalidInputError("empty_channel", f"channel {number} of the trajectory has no values; leave it out")
        if missing.any():
            bridged[number], trailing[number, len(missing) - missing[::-1].argmin() :] = _long_gaps(missing), True
        if despike or missing.any():
            spikes[number] = _repair_channel(column, missing, bridged[number], starts, despike)
    # Where gaps cover nearly every row, bridged values are all that there is to learn from.
    bridged &= bridged.any(0).mean() < 0.9
    before, after = _extents(starts, bridged.max(0))
    changed, guessed, spike_rows = (holes | spikes).max(0), (bridged | trailing).T, np.flatnonzero(spikes.any(0))
    return Repair(columns.T.copy(), changed, guessed, before, after, int(holes.sum()), int(spikes.sum()), spike_rows)


def _long_gaps(holes: Mask) -> Mask:
    return (
        np.asarray(ndimage.binary_opening(holes, np.ones(_LONG_GAP + 1))) if holes.sum() > _LONG_GAP else holes & False
    )


def _extents(starts: Mask, unknown: Mask) -> tuple[Indices, Indices]:
    """For each row, the rows of its unbroken run up to and including it, and those after it."""
    first = starts | unknown
    first[1:] |= unknown[:-1]
    edges = np.append(np.flatnonzero(first), len(first))
    row, sizes = np.arange(len(first)), np.diff(edges)
    return row - np.repeat(edges[:-1], sizes) + 1, np.repeat(edges[1:], sizes) - row - 1


def _repair_channel(column: Floats, holes: Mask, long_gaps: Mask, starts: Mask, despike: bool) -> Mask:
    """Repair `column` in place, and return where it had spikes."""
    before, after = _extents(starts, long_gaps)
    if holes.any():
        _bridge(column, holes, starts)
    spikes, gaps = np.zeros_like(holes), holes & ~long_gaps
    tamed = _tamed(column) if despike else column
    centre = tamed.mean()
    spread = np.abs(tamed - centre).mean()
    if spread <= 1e-14 * abs(centre) or np.count_nonzero(before > ORDER) < _MIN_ROWS - ORDER:
        return spikes
    signal, whole = (tamed - centre) / spread, before[ORDER:] > ORDER
    filled = Interpolator.fit(signal, whole, gaps).fill(signal, gaps)
    if despike:
        spikes = find_spikes(filled, whole, gaps, after)
    unknown = gaps | spikes
    if unknown.any():
        column[unknown] = centre + spread * Interpolator.fit(filled, whole, unknown).fill(filled, unknown)[unknown]
    return spikes


def _tamed(column: Floats) -> Floats:
    """`column`, clipped far outside its usual range, so that a fill value such as 1e30 does not round the rest away."""
    low, high = np.quantile(column[:: len(column) // 8192 | 1], [0.05, 0.95])
    return column.clip(low - 1e3 * (high - low), high + 1e3 * (high - low)) if high > low else column


def _bridge(column: Floats, holes: Mask, starts: Mask) -> None:
    """Fill `holes` by straight lines, which stay level at either end of a trajectory."""
    # Moving the trajectories far apart in time keeps a line from leaning towards the next one.
    time = np.arange(len(column)) + 1e9 * np.cumsum(starts)
    column[holes] = np.interp(time[holes], time[~holes], column[~holes])

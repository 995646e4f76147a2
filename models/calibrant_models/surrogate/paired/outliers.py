"""Finding calibration rows that belong to another domain."""

import torch
from torch import Tensor

from calibrant_models.surrogate.paired.regression import fit_regression
from calibrant_models.surrogate.paired.rows import Rows

FEWEST_ROWS = 8
# A bad row's error is this many times that of the worst good row. Student-t tails of 3 degrees do that once in 300.
GAP = 7.0
# In source standard deviations: a row that is missed by less is never bad.
LEAST_ERROR = 1e-3
# In source standard deviations: an output that merely saturates does not jump this far from its limit.
FAR = 1.5


def bad_rows(rows: Rows, misses: Tensor) -> list[int]:
    """Rows that a fit to the others misses by a clear gap, and by more than the model missed any source row.

    Heavy tails thin out gradually and leave no gap. The suspects are the rows with the largest held-out `misses`.
    One that breaks a constant of this domain needs no gap.
    """
    count = len(rows)
    if count < FEWEST_ROWS:
        return []
    # Far-out rows are hard to predict without being wrong.
    reach = rows.values.square().mean(1)
    allowance = (reach / (3 * reach.median() + 1e-300)).clamp_min(1) ** 1.5
    sizes = _sizes(misses, rows) / allowance
    standing = (sizes / sizes.median(1, keepdim=True).values.clamp_min(1e-300)).amax(0)
    if standing.max() <= 2:
        return []
    order = standing.argsort(descending=True, stable=True)
    suspects, trusted = order[: count // 8 + 1], order[count // 8 + 1 :]
    regression = fit_regression(rows.take(trusted))
    sizes, order = (_sizes(regression.misses(rows.take(suspects)), rows) / allowance[suspects]).sort(descending=True)
    ranked, sizes, following = suspects[order[:, :-1]], sizes[:, :-1], sizes[:, 1:]
    gaps = sizes > GAP * following.clamp_min(_sizes(regression.ridge.error.sqrt()[None], rows))
    if gaps.any():
        source = rows.source
        worst_in_source = _sizes((source.sample_outputs - source.sample_predictions) / rows.scale, rows).amax(1, True)
        gaps &= sizes > (3 * worst_in_source).clamp_min(LEAST_ERROR)
    above_a_gap = torch.unique(ranked[gaps.flip(1).cumsum(1).flip(1) > 0])
    bad = above_a_gap[~_share_a_switch(rows, above_a_gap)], suspects[_break_a_constant(rows, suspects)]
    return sorted(set(torch.cat(bad).tolist()))


def _break_a_constant(rows: Rows, suspects: Tensor) -> Tensor:
    """Which suspects are far from a value that the shift gave to all but a few rows, as with flow on an open line."""
    constant = ((rows.depths != 0).sum(0) < len(suspects)) & ~rows.saturate_in_source
    return ((rows.depths[suspects].abs() > FAR) & constant).any(1)


def _share_a_switch(rows: Rows, suspects: Tensor) -> Tensor:
    """Which suspects leave one of the source's limits with another, while most rows stay: a regime, not a mistake."""
    off = rows.depths != 0
    switches = rows.saturate_in_source & (2 * off.sum(0) < len(rows)) & (off[suspects].sum(0) > 1)
    return (off[suspects] & switches).any(1)


def _sizes(misses: Tensor, rows: Rows) -> Tensor:
    """Two sizes (2, m) of each row of misses (m, d), without the saturating outputs, which switch in few rows.

    The root mean square notices one wild value. The geometric mean notices a row that is wrong everywhere, even
    where good rows are far off in a few outputs.
    """
    counted = rows.source.varying & ~rows.saturate
    squares, count = misses.square(), counted.sum().clamp_min(1)
    broad = ((squares + (LEAST_ERROR / 10) ** 2).log() * counted).sum(1) / count
    return torch.stack([(squares * counted).sum(1) / count, broad.exp()]).sqrt()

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


def bad_rows(rows: Rows, misses: Tensor) -> list[int]:
    """Rows that a fit to the others misses by a clear gap, and by more than the model missed any source row.

    Heavy tails thin out gradually and leave no gap. The suspects are the rows with the largest held-out `misses`.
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
    gaps = sizes[:, :-1] > GAP * sizes[:, 1:].clamp_min(_sizes(regression.ridge.error.sqrt()[None], rows))
    if not gaps.any():
        return []
    source = rows.source
    worst_in_source = _sizes((source.sample_outputs - source.sample_predictions) / rows.scale, rows).amax(1, True)
    gaps &= sizes[:, :-1] > (3 * worst_in_source).clamp_min(LEAST_ERROR)
    above_a_gap = gaps.flip(1).cumsum(1).flip(1) > 0
    return sorted(set(suspects[order[:, :-1][above_a_gap]].tolist()))


def _sizes(misses: Tensor, rows: Rows) -> Tensor:
    """Two sizes (2, m) of each row of misses (m, d), without the saturating outputs, which switch in few rows.

    The root mean square notices one wild value. The geometric mean notices a row that is wrong everywhere, even
    where good rows are far off in a few outputs.
    """
    counted = rows.source.varying & ~rows.saturate
    squares, count = misses.square(), counted.sum().clamp_min(1)
    broad = ((squares + (LEAST_ERROR / 10) ** 2).log() * counted).sum(1) / count
    return torch.stack([(squares * counted).sum(1) / count, broad.exp()]).sqrt()

"""What rows held out of a fit, selection included, say about it: its errors, bad rows, and how far to trust it."""

import torch
from torch import Tensor

from calibrant_models.surrogate.paired.regression import Regression, fit_regression
from calibrant_models.surrogate.paired.rows import Rows

FEW_ROWS = 16
FEWEST_ROWS_TO_TRIM = 8
# A bad row's error is this many times that of the worst good row. Student-t tails of 3 degrees do that once in 300.
BAD_ROW_GAP = 7.0
# An error this small, in source standard deviations, is no evidence of a shift or of a bad row.
NEGLIGIBLE = 1e-3


def cross_validate(rows: Rows) -> tuple[Tensor, Tensor]:
    """Held-out misses (m, d), and the mean square error (d,) that the fits to the folds expected of themselves."""
    count = len(rows)
    folds = _folds(count)
    position = torch.arange(count, device=rows.values.device)
    misses, expected = torch.empty_like(rows.residuals), torch.zeros_like(rows.scale)
    if count == 2:
        return (rows.residuals - rows.residuals.flip(0)) * ~rows.pinned, expected
    for fold in range(folds):
        regression = fit_regression(rows.take(position[position % folds != fold]))
        misses[fold::folds] = regression.misses(rows.take(position[fold::folds]))
        expected += regression.ridge.error / folds
    return misses, expected


def gain_at_full_size(misses: Tensor, expected: Tensor, whole: Regression) -> float:
    """The fit's error over that of the fits to the folds, which lacked some rows. It is taken to fall at most as 1/m.

    Error far beyond what the folds expected is of a kind that their own estimates do not see, and does not fall.
    """
    if len(misses) < FEW_ROWS:
        return 1.0
    unseen = (misses.square().mean(0) - 4 * expected).clamp_min(0) + 1e-300
    ratio = ((whole.ridge.error + unseen) / (expected + unseen)).median().sqrt()
    return float(ratio.clamp(1 - 1 / _folds(len(misses)), 1))


def _folds(count: int) -> int:
    return min(count, 8) if count < FEW_ROWS else 4 if count < 2 * FEW_ROWS else 3 if count <= 128 else 2


def bad_rows(rows: Rows, misses: Tensor) -> list[int]:
    """Rows that a fit to the others misses by a clear gap, and by more than the model ever missed a source row.

    Heavy tails thin out gradually and leave no gap. Saturating outputs are not looked at, since they switch rarely.
    """
    count, source = len(rows), rows.source
    # Far-out rows are hard to predict without being wrong.
    reach = rows.values.square().mean(1)
    allowance = (reach / (3 * reach.median() + 1e-300)).clamp_min(1) ** 1.5
    sizes = _size(misses, rows) / allowance
    if count < FEWEST_ROWS_TO_TRIM or sizes.max() <= 2 * sizes.median():
        return []
    order = sizes.argsort(descending=True, stable=True)
    suspects, trusted = order[: count // 8 + 1], order[count // 8 + 1 :]
    regression = fit_regression(rows.take(trusted))
    sizes, order = (_size(regression.misses(rows.take(suspects)), rows) / allowance[suspects]).sort(descending=True)
    good = sizes[1:].clamp_min(_size(regression.ridge.error.sqrt()[None], rows))
    gaps = sizes[:-1] > BAD_ROW_GAP * good
    if not gaps.any():
        return []
    worst_in_source = _size((source.sample_outputs - source.sample_predictions) / rows.scale, rows).max()
    gaps &= sizes[:-1] > (3 * worst_in_source).clamp_min(NEGLIGIBLE)
    return sorted(suspects[order][: int(gaps.nonzero().max()) + 1].tolist()) if gaps.any() else []


def trust(rows: Rows, residuals: Tensor, misses: Tensor) -> Tensor:
    """The share (d,) of the correction to serve, from 0 to 1: roughly the probability that it beats the source model.

    The evidence is a tempered log likelihood ratio on held-out rows, mostly of all outputs together. The prior is for
    the correction if the model errs clearly more here than on its source data, and against it otherwise.
    """
    count = len(residuals)
    before, after = residuals.square().mean(0) + 1e-300, misses.square().mean(0) + 1e-300
    # A handful of rows can agree closely by chance, and err more than usual by chance.
    most, chance = min(count / 4, 5), 2 + 32 / count**2
    own = (before / after).log().clamp(-5, most)
    together = (before.sum() / after.sum()).log().clamp(-5, most)
    ordinary = (chance * (rows.usual_error + NEGLIGIBLE**2).sum() / before.sum()).clamp_max(1)
    odds = count * (0.05 * own + 0.25 * together) + 2 - 4 * ordinary
    # What a few rows explain only in part, they overstate.
    caution = 1 - min(3 / count, 1) * (after / before).clamp_max(1)
    return (1.1 * odds.sigmoid() - 0.05).clamp(0, 1) * caution


def _size(misses: Tensor, rows: Rows) -> Tensor:
    return (misses * (rows.source.varying & ~rows.saturate)).square().mean(1).sqrt()

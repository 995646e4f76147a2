"""The errors of a fit, selection included, on rows that were held out of it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from calibrant_models.surrogate.paired.regression import Regression, fit_regression
from calibrant_models.surrogate.paired.rows import Rows

FEW_ROWS = 16


@dataclass(frozen=True)
class Validation:
    """Held-out misses (m, d), and the mean square error (d,) that the fits to the folds expected of themselves."""

    misses: Tensor
    expected: Tensor

    def gain_at_full_size(self, whole: Regression) -> float:
        """The whole fit's error over that of the folds' fits, which lacked rows. It is taken to fall at most as 1/m.

        Error far beyond what the folds expected is of a kind that their own estimates do not see, and does not fall.
        """
        count = len(self.misses)
        if count < FEW_ROWS:
            return 1.0
        unseen = (self.misses.square().mean(0) - 4 * self.expected).clamp_min(0) + 1e-300
        ratio = ((whole.ridge.error + unseen) / (self.expected + unseen)).median().sqrt()
        return float(ratio.clamp(1 - 1 / _folds(count), 1))


def cross_validate(rows: Rows) -> Validation:
    count = len(rows)
    folds = _folds(count)
    position = torch.arange(count, device=rows.values.device)
    misses, expected = torch.empty_like(rows.residuals), torch.zeros_like(rows.scale)
    if count == 2:
        return Validation((rows.residuals - rows.residuals.flip(0)) * ~rows.pinned, expected)
    fold_of = position * folds // count if _in_time_order(rows.values) else position % folds
    for fold in range(folds):
        held_out = position[fold_of == fold]
        regression = fit_regression(rows.take(position[fold_of != fold]))
        misses[held_out] = regression.misses(rows.take(held_out))
        expected += regression.ridge.error / folds
    return Validation(misses, expected)


def _in_time_order(values: Tensor) -> bool:
    """Whether successive centred rows correlate by more than a half, so that only whole stretches can be held out."""
    return bool(2 * (values[1:] * values[:-1]).sum() > values.square().sum())


def _folds(count: int) -> int:
    return min(count, 8) if count < FEW_ROWS else 4 if count < 2 * FEW_ROWS else 3 if count <= 128 else 2

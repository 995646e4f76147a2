"""One fit of the residual: selected outputs, their products, switches, and every prediction and input, weighted."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from calibrant_models.surrogate.paired.ridge import Ridge, fit_ridge
from calibrant_models.surrogate.paired.rows import Rows
from calibrant_models.surrogate.paired.selection import select
from calibrant_models.surrogate.paired.switches import Switches, fit_switches

MAX_LINEAR = 1536
MAX_QUADRATIC = 7
# Fewer rows than this fit any slope exactly and cannot test it, so they get an offset alone.
FEWEST_FOR_SLOPES = 4
# By chance, a handful of rows can understate their variance about this many times.
UNDERSTATED = 4.0
# Prior variances of the blocks: selected outputs, all values, products of selected outputs, switches.
PRIORS = ((1.0, 3e-4, 1e-5, 1.0), (1.0, 1e-3, 1e-3, 1.0), (1.0, 1.0, 0.03, 1.0))
SELECTED, LINEAR, QUADRATIC, SWITCHED = range(4)


@dataclass(frozen=True)
class Regression:
    """r ≈ offset + a·slopes + Σ_b (features_b·gains_b)·weights_b, where a are the predictions.

    The blocks of features are the `selected` predictions, the values in `columns`, products of the first selected
    predictions, and the depths of the switches.
    """

    selected: Tensor
    columns: Tensor
    switches: Switches
    gains: list[Tensor]
    offset: Tensor
    ridge: Ridge

    def misses(self, rows: Rows) -> Tensor:
        """Residuals less their prediction, (m, d)."""
        switches, depths = self.switches, self.switches(rows.values)
        misses = rows.residuals - torch.addcmul(self.offset, rows.predictions, self.ridge.slopes)
        for block, features in enumerate(_blocks(rows.values, self.selected, self.columns, depths)):
            misses -= self.ridge.apply(block, features * self.gains[block])
        misses[:, switches.outputs] = rows.depths[:, switches.outputs] - depths * switches.units
        return misses.mul_(~rows.pinned)

    def weights(self, block: int) -> Tensor:
        """The weights (k_b, d) of one block's unscaled features."""
        return self.ridge.weights(block) * self.gains[block].reshape(-1, 1)


def fit_regression(rows: Rows) -> Regression:
    if len(rows) < FEWEST_FOR_SLOPES:
        rows = replace(rows, values=torch.zeros_like(rows.values), drivers=[])
    picks, unexplained = select(rows.predictions, rows.residuals, rows.drivers)
    selected = torch.tensor(picks, dtype=torch.long, device=unexplained.device)
    switches = fit_switches(rows, unexplained)
    columns, variances = _thinned(rows.relevance(unexplained + 1e-3 * unexplained.mean()))
    # The other outputs learn from a switch's true depth, which its fit stands in for when serving.
    blocks = _blocks(rows.values, selected, columns, rows.depths[:, switches.outputs] / switches.units)
    count = max(len(picks), 1)
    gains = list(variances.new_tensor([count**-0.5, 0, 1 / min(count, MAX_QUADRATIC), 0.5]))
    gains[LINEAR] = variances.sqrt()
    means = [block.mul_(gain).mean(0) for block, gain in zip(blocks, gains, strict=True)]
    mean_residual, mean_prediction = rows.residuals.mean(0), rows.predictions.mean(0)
    ridge = fit_ridge(
        [block.sub_(mean) for block, mean in zip(blocks, means, strict=True)],
        variances.new_tensor(PRIORS),
        rows.residuals - mean_residual,
        rows.predictions - mean_prediction,
    )
    # One row of high leverage can inflate the ridge's error, but a mean is never noisier than its rows make it.
    noise = ridge.error.minimum(UNDERSTATED * rows.residuals.var(0)) / len(rows)
    offset = mean_residual * _signal_share(mean_residual.square(), noise)
    offset -= mean_prediction * ridge.slopes + sum(ridge.apply(block, mean) for block, mean in enumerate(means))
    return Regression(selected, columns, switches, gains, offset, ridge)


def _blocks(values: Tensor, selected: Tensor, columns: Tensor, depths: Tensor) -> list[Tensor]:
    chosen = values.index_select(1, selected)
    return [chosen, values.index_select(1, columns), _products(chosen[:, :MAX_QUADRATIC]), depths]


def _signal_share(squares: Tensor, noise: Tensor) -> Tensor:
    """Empirical-Bayes shrinkage of estimates with these squares and noise variances (d,), partly pooled."""
    ratio = (squares / noise.clamp_min(1e-300)).clamp_max(1e12)
    return (1 - 2 / (ratio + ratio.clamp_max(10).mean()).clamp_min(1e-12)).clamp_min(0)


def _products(columns: Tensor) -> Tensor:
    """t_i·t_j for i ≤ j, from columns t (m, s), scaled so that their kernel is (t·t′)²."""
    first, second = pairs(columns.shape[1], columns.device)
    return columns[:, first] * columns[:, second] * (1 + (first != second)).to(columns.dtype).sqrt()


def pairs(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    first, second = torch.triu_indices(count, count, device=device)
    return first, second


def _thinned(variances: Tensor) -> tuple[Tensor, Tensor]:
    """The columns to use and their variances. Too many are sampled in proportion, which keeps the expected kernel."""
    if len(variances) <= MAX_LINEAR:
        (columns,) = variances.nonzero().T
        return columns, variances[columns]
    step = variances.sum().clamp_min(1e-300) / MAX_LINEAR
    marks = (variances.cumsum(0) / step + 0.5).floor()
    draws = marks.diff(prepend=marks.new_zeros(1))
    (columns,) = draws.nonzero().T
    return columns, draws[columns] * step

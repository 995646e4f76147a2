"""The closed-form terms that stand beside the MLP, which then has only their residual to learn.

A smooth simulator is nearly linear, and what is left of it depends mostly on the quantities that it reports: the losses
of a power line grow with the square of its flow. So the cubic skip adds the squares and cubes of the linear fit's own
predictions. On IEEE-118 that takes a third of a second, and leaves a tenth of the error of a tuned MLP.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from calibrant_models.hosting.network import Dense, Powers
from calibrant_models.linalg import principal_axes

_MOST_DIRECTIONS = 512
_ROWS_PER_DIRECTION = 6
_MOST_REACH = 10.0


@dataclass(frozen=True)
class Skip:
    """Maps standardised inputs (n, p) to targets (n, d), in float64."""

    linear: Dense
    powers: Powers | None = None

    def __call__(self, rows: Tensor) -> Tensor:
        return self.linear(rows) if self.powers is None else self.linear(rows) + self.powers(rows)


def ridge(features: Tensor, targets: Tensor) -> Dense:
    """Ridge regression with an intercept, and for each target the λ of least generalised cross-validation error.

    That error is ‖residual‖²/(0.95(n − 1) − df)², with df = Σe/(e + λ) over the Gram matrix's eigenvalues e. The 0.95
    departs from the usual form. It rules out fits that interpolate, whose score is 0/0 when features outnumber rows.
    """
    feature_mean, target_mean = features.mean(0), targets.mean(0)
    features, targets = features - feature_mean, targets - target_mean
    values, axes = principal_axes(features)
    moments = axes.T @ (features.T @ targets)
    explained = moments.square() / values[:, None]
    unexplained = (targets.square().sum(0) - explained.sum(0)).clamp_min(0)

    penalties = len(features) * torch.logspace(-10, 6, 33).to(features)
    kept = values / (values + penalties[:, None])
    spare = 0.95 * (len(features) - 1) - kept.sum(1, keepdim=True)
    scores = torch.where(spare > 0, (unexplained + (1 - kept).square() @ explained) / spare.square(), torch.inf)
    weight = axes @ (moments / (values[:, None] + penalties[scores.argmin(0)]))
    return Dense(weight=weight, bias=target_mean - feature_mean @ weight)


def response_directions(inputs: Tensor, weight: Tensor) -> Tensor:
    """Directions (p, k) along which a linear fit's outputs respond, scaled so that inputs (n, p) have unit spread.

    Where there are more outputs than the rows can support, it keeps those that are least alike.
    """
    projections = (inputs - inputs.mean(0)) @ weight
    lengths = projections.norm(dim=0)
    live = lengths > 1e-6 * lengths.max()
    units = projections[:, live] / lengths[live]
    directions = weight[:, live] / lengths[live] * len(inputs) ** 0.5
    count = min(_MOST_DIRECTIONS, len(inputs) // _ROWS_PER_DIRECTION + 1)
    return directions if directions.shape[1] <= count else directions[:, _least_alike(units[:512], count)]


def cubic_skip(
    inputs: Tensor, targets: Tensor, directions: Tensor, linear: Skip, held_out: tuple[Tensor, Tensor]
) -> Skip:
    """The ridge fit on the inputs and on the squares and cubes of their projections onto `directions` (p, k).

    Powers are clipped to straight lines at some reach beyond the training range. If they cut the linear fit's held-out
    error by a factor ρ, the series converges about that fast, so the reach is √ρ times the range. Noisy data and data
    with kinks get no more than the range itself.
    """
    projections = inputs @ directions
    # Dividing by 3 keeps the higher powers small, and so more strongly penalised than the linear terms.
    thirds = projections / 3
    fit = ridge(torch.cat([inputs, thirds**2, thirds**3], 1), targets)
    weight, squares, cubes = fit.weight.split([inputs.shape[1], *2 * [directions.shape[1]]])
    extent = projections.abs().amax(0)

    def clipped_at(reach: Tensor) -> Skip:
        ratio = reach[:, None] / 3
        powers = Powers(directions=directions / reach, squares=squares * ratio**2, cubes=cubes * ratio**3)
        return Skip(Dense(weight=weight, bias=fit.bias), powers)

    rows, truth = held_out
    before, after = (row_error(skip(rows) - truth) for skip in (linear, clipped_at(_MOST_REACH * extent)))
    return clipped_at(extent * (before / after).nan_to_num(1).sqrt().clamp(1, _MOST_REACH))


def row_error(misses: Tensor) -> Tensor:
    """The mean length of the rows. Choices are made on it, since a few rare rows would decide a mean square."""
    return misses.norm(dim=1).mean()


def _least_alike(columns: Tensor, count: int) -> Tensor:
    """The indices of `count` columns, each in turn the least correlated with those before it."""
    units = torch.nn.functional.normalize(columns, dim=0)
    likeness, chosen = units.new_zeros(units.shape[1]), []
    for _ in range(count):
        chosen.append(likeness.argmin())
        likeness = torch.maximum(likeness, (units[:, chosen[-1]] @ units).abs())
    return torch.stack(chosen)

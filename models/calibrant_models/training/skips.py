"""The closed-form terms that stand beside the MLP, which then has only their residual to learn.

A smooth simulator is nearly linear, and what is left of it depends mostly on the quantities that it reports: the losses
of a power line grow with the square of its flow. So the cubic skip adds the squares and cubes of the linear fit's own
predictions. On IEEE-118 that takes a third of a second, and leaves a tenth of the error of a tuned MLP.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from calibrant_models.hosting.network import Dense, Powers
from calibrant_models.linalg import principal_axes
from calibrant_models.training.spaces import Split

_MOST_ROWS, _MOST_DIRECTIONS = 20_000, 512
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

    # A smaller penalty would allow weights so large that float32 could not serve them.
    penalties = values[:1].sum().clamp_min(1) * torch.logspace(-9, 4, 27).to(features)
    kept = values / (values + penalties[:, None])
    spare = 0.95 * (len(features) - 1) - kept.sum(1, keepdim=True)
    scores = torch.where(spare > 0, (unexplained + (1 - kept).square() @ explained) / spare.square(), torch.inf)
    weight = axes @ (moments / (values[:, None] + penalties[scores.argmin(0)]))
    return Dense(weight=weight, bias=target_mean - feature_mean @ weight)


class Skips:
    """The skips for one split, each fitted when it is first needed."""

    def __init__(self, data: Split) -> None:
        self._data = replace(data, inputs=data.inputs[:_MOST_ROWS], targets=data.targets[:_MOST_ROWS])
        self._room = min(_MOST_DIRECTIONS, len(self._data.inputs) // _ROWS_PER_DIRECTION + 1)

    def named(self, name: str) -> Skip:
        if name == "off":
            inputs, targets = self._data.inputs, self._data.targets
            return Skip(Dense(weight=inputs.new_zeros(inputs.shape[1], targets.shape[1]), bias=targets.mean(0)))
        # If the powers cut the error by a factor ρ, the series converges about that fast, and can be trusted to √ρ
        # times the training range. Noisy data and data with kinks get little more than the range itself.
        return self._linear if name == "linear" else self._cubic(min(max(self.cubic_gain, 1) ** 0.5, _MOST_REACH))

    @cached_property
    def directions(self) -> Tensor:
        """Directions (p, k) along which the linear fit's outputs respond, scaled so that the inputs have unit spread.

        Where there are more outputs than the rows can support, it keeps those that are least alike.
        """
        inputs, weight = self._data.inputs, self._linear.linear.weight
        projections = inputs @ weight
        spread = projections.std(0)
        live = spread > 1e-6 * spread.max()
        directions: Tensor = weight[:, live] / spread[live]
        if directions.shape[1] <= self._room:
            return directions
        return directions[:, _least_alike(projections[:512, live], self._room)]

    @cached_property
    def cubic_gain(self) -> float:
        """The factor by which the powers cut the linear fit's held-out error.

        Outputs that the linear fit misses altogether get no say, since one that is only rounding noise would decide it.
        """
        rows, truth = self._data.held_inputs, self._data.held_targets
        skips = self.named("off"), self._linear, self._cubic(_MOST_REACH)
        plain, before, after = ((skip(rows) - truth).abs().mean(0) for skip in skips)
        counted = before < 0.9 * plain
        return float((before[counted].sum() / after[counted].sum()).nan_to_num(1))

    @cached_property
    def _linear(self) -> Skip:
        return Skip(ridge(self._data.inputs, self._data.targets))

    @cached_property
    def _cubic_fit(self) -> tuple[Tensor, Dense]:
        """The directions of the powers, and the ridge fit on the inputs, the squares and the cubes, in that order."""
        inputs, directions = self._data.inputs, self.directions
        if sum(directions.shape) <= self._room:
            directions = torch.cat([directions, torch.eye(len(directions)).to(inputs)[:, inputs.std(0) > 0]], 1)
        # Dividing by 3 keeps the higher powers small, and so more strongly penalised than the linear terms.
        directions = directions / 3
        projections = inputs @ directions
        return directions, ridge(torch.cat([inputs, projections**2, projections**3], 1), self._data.targets)

    def _cubic(self, reach: float) -> Skip:
        """The cubic fit, with its powers continued as straight lines beyond `reach` times the training range."""
        directions, fit = self._cubic_fit
        inputs, count = directions.shape
        weight, squares, cubes = fit.weight.split([inputs, count, count])
        ends = reach * (self._data.inputs @ directions).abs().amax(0, keepdim=True)
        powers = Powers(directions=directions / ends, squares=squares * ends.T**2, cubes=cubes * ends.T**3)
        return Skip(Dense(weight=weight, bias=fit.bias), powers)


def _least_alike(columns: Tensor, count: int) -> Tensor:
    """The indices of `count` columns, each in turn the least correlated with those before it."""
    units = torch.nn.functional.normalize(columns, dim=0)
    likeness, chosen = units.new_zeros(units.shape[1]), []
    for _ in range(count):
        chosen.append(likeness.argmin())
        likeness = torch.maximum(likeness, (units[:, chosen[-1]] @ units).abs())
    return torch.stack(chosen)

"""Outputs that sit at a limit until something switches, such as a voltage that a generator holds while it can.

Each is modelled as max(0, linear), by sparse Bayesian regression in which a row at the limit only says "not above 0".
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from calibrant_models.surrogate.paired.rows import Rows
from calibrant_models.surrogate.source import spread_evenly

MAX_SWITCHES = 6
MAX_ROWS = 256
FEWEST_FREE_ROWS = 4
# A switch is worth fitting if a linear model leaves this much of it, in units of the output's scale.
LEAST_UNEXPLAINED = 0.1
# Noisy measurements that pile up at a detection limit are no switch. Such data shows in the model's typical error.
MOST_NOISE = 0.1
ROUNDS = 9
NOISE = 0.01
INTERCEPT_VARIANCE = 10.0


@dataclass(frozen=True)
class Switches:
    """depth of `outputs[i]` = units[i]·max(0, values·weights[:, i] + offsets[i])."""

    outputs: Tensor
    units: Tensor
    weights: Tensor
    offsets: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        return torch.addmm(self.offsets, values, self.weights).relu()


def fit_switches(rows: Rows, unexplained: Tensor) -> Switches:
    """Switches for the saturating outputs of which most is `unexplained` (d,)."""
    need = unexplained * (rows.saturate & ((rows.depths != 0).sum(0) >= FEWEST_FREE_ROWS))
    need, outputs = need.topk(min(MAX_SWITCHES, len(need)))
    outputs = outputs[(need > LEAST_UNEXPLAINED) & (rows.usual_error.median() < MOST_NOISE**2)]
    depths = rows.depths[:, outputs]
    units = depths.square().mean(0).sqrt() * depths.sum(0).sign()
    weights, offsets = rows.values.new_zeros(rows.values.shape[1], len(outputs)), torch.zeros_like(units)
    if len(outputs):
        rows = rows.take(spread_evenly(len(rows), MAX_ROWS, outputs.device))
    for index, output in enumerate(outputs.tolist()):
        target = rows.depths[:, output] / units[index]
        weights[:, index], offsets[index] = _censored_fit(rows.values, target, _prior(rows, output, target))
    return Switches(outputs, units, weights, offsets)


def _prior(rows: Rows, output: int, target: Tensor) -> Tensor:
    """Variances (d + p,) that favour the output's own prediction and inputs, and the surroundings of its followers."""
    together = ((target - target.mean()) @ rows.residuals).square() * ~rows.saturate
    variances = rows.relevance(together) + 0.1 / len(rows.gain)
    variances[output] += 0.2
    if rows.influence is not None:
        influence = rows.influence[:, output]
        variances[len(rows.scale) :] += 0.5 * influence / influence.sum().clamp_min(1e-300)
    return variances


def _censored_fit(features: Tensor, target: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """Weights and intercept for target ≈ max(0, features·weights + intercept).

    Each round drops the rows that are at the limit and predicted so, and updates the variances by Wipf and Nagarajan's
    fixed point, v ← |weight|/√(fᵀK⁻¹f).
    """
    counted = torch.ones_like(target, dtype=torch.bool)
    for _ in range(ROUNDS + 1):
        kernel = (features * variances) @ features.T + INTERCEPT_VARIANCE
        kernel.diagonal().add_(torch.where(counted, NOISE, 1e9))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        duals = inverse @ target
        weights, intercept = variances * (duals @ features), INTERCEPT_VARIANCE * duals.sum()
        counted = (target > 0) | (features @ weights + intercept > 0)
        variances = weights.abs() * torch.linalg.vecdot(inverse @ features, features, dim=0).clamp_min(1e-18).rsqrt()
    return weights, intercept

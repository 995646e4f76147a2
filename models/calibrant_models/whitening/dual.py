"""Newton's method on the dual of the anchoring problems.

For positive channel weights w, the polar factor Q of Sᵀdiag(w) maximises Σ w_j fidelity_j. That maximum is the nuclear
norm g(w), a smooth convex function whose gradient is the fidelity. This module minimises

    g(w) − floor·Σw − budget·log Σw    over w ≥ 1.

At the minimum no fidelity is below the level, floor + budget/Σw, and only channels at the level weigh more than 1.
Those are the conditions under which Q has the highest mean fidelity among all that reach the level.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from calibrant_models.whitening.geometry import fidelity

_TOLERANCE = 2e-7
# Both bound the time that any input can take. Problems typically need 5 to 15 decompositions.
_MAX_DECOMPOSITIONS = 80
_MAX_ACTIVE_SETS = 8
# The quadratic model is trusted until a weight falls to this share of its value.
_MAX_SHRINK = 0.05


@dataclass(frozen=True)
class DualPoint:
    """Weights (C,), and what the decomposition Sᵀdiag(w) = U diag(singular_values) axesᵀ says about them."""

    weights: Tensor
    rotation: Tensor
    fidelity: Tensor
    singular_values: Tensor
    axes: Tensor
    objective: float
    slack: Tensor

    @property
    def bound(self) -> float:
        """The highest weighted mean fidelity, which no least fidelity exceeds."""
        return float(self.singular_values.sum() / self.weights.sum())

    @property
    def residual(self) -> float:
        """The largest violation of the optimality conditions, in units of fidelity."""
        return float(torch.where(self.weights > 1, self.slack.abs(), -self.slack).max())


def minimise_dual(loadings: Tensor, weights: Tensor, *, floor: float = 0.0, budget: float = 0.0) -> DualPoint:
    """Descend from `weights` (C,), for float64 loadings (C, C). Stops once the floor is proved infeasible."""

    def evaluate(weights: Tensor) -> DualPoint:
        left, values, right = torch.linalg.svd(loadings.T * weights)
        rotation, total = left @ right, weights.sum()
        reached = fidelity(loadings, rotation)
        objective = float(values.sum() - floor * total - budget * total.log())
        return DualPoint(weights, rotation, reached, values, right.T, objective, reached - floor - budget / total)

    point, damping = evaluate(weights), 0.1
    for _ in range(_MAX_DECOMPOSITIONS):
        if point.residual < _TOLERANCE or point.bound < floor:
            break
        trial = evaluate(_newton_weights(point, budget, damping))
        # Light channels move the objective by less than its rounding error, so a tie is progress.
        rounding = 1e-13 * float(point.weights.sum())
        if trial.objective <= point.objective + rounding:
            point, damping = trial, damping / 4
        else:
            damping = max(8 * damping, 0.1)
    return point


def _newton_weights(point: DualPoint, budget: float, damping: float) -> Tensor:
    """One damped step. It is solved for relative changes, because weights span many orders of magnitude."""
    weights = point.weights
    shares = weights / weights.sum()
    hessian = _curvature(point.singular_values, point.axes) + budget * torch.outer(shares, shares)
    hessian.diagonal().add_(weights * (damping * point.residual + 1e-12))
    lowest = (1 / weights).clamp_min(_MAX_SHRINK) - 1
    change = _bounded_step(hessian, weights * point.slack, lowest, held=(weights <= 1) & (point.slack > 0))
    moved = weights * (1 + change)
    # A weight that rounding left just above its bound would count as free.
    return torch.where(moved < 1 + 1e-9, 1, moved)


def _curvature(values: Tensor, axes: Tensor) -> Tensor:
    """diag(w) ∇²g diag(w), from the singular values σ and right singular vectors V of Sᵀdiag(w).

    It is the graph Laplacian of the couplings 2 Σ_ab V_ia V_ja V_ib V_jb σ_a σ_b/(σ_a + σ_b), which cost C⁴ as written.
    A pivoted Cholesky factorisation of the Cauchy matrix 1/(σ_a + σ_b) has a closed form, and its first few columns,
    at one matrix product each, leave a relative error of remainder_a·remainder_b.
    """
    coupling = torch.zeros_like(axes)
    remainder = (values > 1e-13 * values[0]).to(values.dtype)
    while (largest := remainder.abs().max(0)).values > 0.05:
        pivot = values[largest.indices]
        column = remainder * (2 * pivot).sqrt() * values / (values + pivot)
        coupling += 2 * ((axes * column) @ axes.T).square()
        remainder = remainder * (values - pivot) / (values + pivot)
    return torch.diag(coupling.sum(1)) - coupling


def _bounded_step(hessian: Tensor, gradient: Tensor, lowest: Tensor, held: Tensor) -> Tensor:
    """Minimise ½dᵀHd + gᵀd over d ≥ lowest by primal-dual active sets, first guessing that `held` are at the bound."""
    for _ in range(_MAX_ACTIVE_SETS):
        free = ~held
        factor = torch.linalg.cholesky(hessian * torch.outer(free, free) + torch.diag(held))
        step = lowest * held
        step = step - torch.cholesky_solve((free * (gradient + hessian @ step))[:, None], factor)[:, 0]
        revised = torch.where(held, gradient + hessian @ step > 0, step < lowest)
        if torch.equal(revised, held):
            break
        held = revised
    return torch.maximum(step, lowest)

"""Choosing a recipe by short trials, then training the winner for longer."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from calibrant_models.hosting.network import Dense
from calibrant_models.linalg import principal_axes
from calibrant_models.method import Notice
from calibrant_models.training.mlp import BATCH_ROWS, Mlp, descend
from calibrant_models.training.options import Progress, TrainingOptions
from calibrant_models.training.skips import Skip, Skips
from calibrant_models.training.spaces import Split, main_axes, row_error

# A trial gets a tenth of the steps, and the last run whatever the trials leave.
_TRIAL_SHARE = 10
# In measured data a held-out row is often a near copy of a training row, which flatters a model that memorises.
# So a recipe without dropout must win by the first factor. On noisy data a skip, which follows a wild input wherever it
# leads, must win by the second.
_EXACT_MARGIN, _SKIP_MARGIN = 1.1, 1.03
# The cubic skip is tried if it cuts the linear one's error by the first factor, and is not questioned past the second.
_CUBIC_PROMISING, _CUBIC_DECISIVE = 1.25, 10.0
# The work of a default run, in multiply-adds of forward passes. A step's fixed cost counts as `_STEP_OVERHEAD` of them.
_WORK, _STEP_OVERHEAD = 2.3e11, 6e6


@dataclass(frozen=True)
class Recipe:
    """`focused` shows the MLP the inputs weighted by how much the linear fit's outputs respond to them."""

    skip: str
    focused: bool = False
    decay: float = 0.25
    dropout: float = 0.0


@dataclass(frozen=True)
class Candidate:
    """A trained recipe: a skip that includes the MLP's linear term, and the MLP's layers, readout last, in float64.

    A run is `improving` if its held-out error was least near its end. One that peaked early was overfitting.
    """

    recipe: Recipe
    skip: Skip
    layers: list[Dense]
    error: float
    improving: bool
    warnings: tuple[Notice, ...]

    def score(self) -> float:
        if not self.recipe.dropout:
            return self.error * _EXACT_MARGIN
        return self.error if self.recipe.skip == "off" else self.error * _SKIP_MARGIN


class Search:
    """Fits float64 data on its own device, drawing on torch's global generator."""

    def __init__(self, data: Split, options: TrainingOptions, progress: Progress) -> None:
        self._data, self._options, self._progress = data, options, progress
        self._skips = Skips(data)
        self._steps, self._done = options.steps or _default_steps(data, options), 0

    def best(self) -> Candidate:
        length = max(1, self._steps // _TRIAL_SHARE)
        best = min((self._train(recipe, length) for recipe in self._recipes()), key=Candidate.score)
        exact = best.improving and not best.recipe.dropout
        retried = self._train(replace(best.recipe, decay=best.recipe.decay * (0.15 if exact else 3)), length)
        best = min(best, retried, key=Candidate.score)
        if best.improving and (left := self._steps - self._done) > length:
            # Decay adds up over a run. Where less of it helped a short run, a long one needs less still.
            factor = (length / left) ** 0.5 if exact and best is retried else 1
            longer = self._train(replace(best.recipe, decay=best.recipe.decay * factor), left)
            best = min(best, longer, key=Candidate.score)
        self._progress(1.0)
        return best

    def _recipes(self) -> list[Recipe]:
        """Recipes for exact data, as from a simulator, and recipes with dropout for noisy data."""
        skip = self._options.skip
        if skip == "auto" and self._skips.cubic_gain > _CUBIC_DECISIVE:
            return [Recipe("cubic", focused=True), Recipe("cubic")]
        if skip == "off":
            return [Recipe("off"), Recipe("off", decay=0.7, dropout=0.3)]
        chosen = "linear" if skip == "auto" else skip
        recipes = [Recipe(chosen, focused=True), Recipe(chosen), Recipe(chosen, decay=2.0, dropout=0.3)]
        if skip == "auto":
            recipes.append(Recipe("off", decay=0.7, dropout=0.3))
            if self._skips.cubic_gain > _CUBIC_PROMISING:
                recipes.append(Recipe("cubic", focused=True))
        return recipes

    def _train(self, recipe: Recipe, steps: int) -> Candidate:
        """Train an MLP on the skip's residual, scaled and reduced to as many axes as its last layer can span."""
        data, skip = self._data, self._skips.named(recipe.skip)
        residual, held_residual = data.targets - skip(data.inputs), data.held_targets - skip(data.held_inputs)
        axes = main_axes(residual, self._options.hidden[-1])
        scale = (residual @ axes).square().mean().sqrt().clamp_min(1e-12)
        metric = _Metric(self._skips.directions if recipe.focused else data.inputs[:0].T)
        parts = metric(data.inputs), residual @ axes / scale, metric(data.held_inputs), held_residual @ axes / scale
        scaled = Split(*(part.float() for part in parts))

        mlp = Mlp(data.inputs.shape[1], axes.shape[1], self._options, recipe.skip != "off", recipe.dropout)
        peak = descend(mlp.to(axes.device), scaled, steps, recipe.decay, self._advance)

        restore = scale * axes.T
        with torch.no_grad():
            answer = mlp(scaled.held_inputs).double()
            # The MLP's noise is on the scale of the worst outputs. One that the skip fits far better is left to it.
            restore *= (answer @ restore - held_residual).abs().mean(0) < 2 * held_residual.abs().mean(0)
            error = float(row_error(answer @ restore - held_residual))
            weight = skip.linear.weight
            if mlp.bypass is not None:
                weight = weight + metric(mlp.bypass.double().T).T @ restore
        first, *middle, readout = mlp.dense_layers()
        layers = [
            Dense(weight=metric(first.weight.T).T, bias=first.bias),
            *middle,
            Dense(weight=readout.weight @ restore, bias=readout.bias @ restore),
        ]
        merged = Skip(Dense(weight=weight, bias=skip.linear.bias), skip.powers)
        return Candidate(recipe, merged, layers, error, peak > 0.7, tuple(mlp.missed_floors()))

    def _advance(self, steps: int) -> None:
        self._done += steps
        self._progress(min(self._done / self._steps, 1.0))


class _Metric:
    """u ↦ u·(AAᵀ + 0.001·I)^(1/2) for directions A (p, k), with AAᵀ scaled to trace p, and with no (p, p) matrix.

    With no directions it is the identity.
    """

    def __init__(self, directions: Tensor) -> None:
        values, self._axes = principal_axes(torch.nn.functional.normalize(directions, dim=0).T)
        self._floor = 1e-3**0.5 if len(values) else 1.0
        self._gains = (values * len(directions) / values.sum() + self._floor**2).sqrt() - self._floor

    def __call__(self, rows: Tensor) -> Tensor:
        return self._floor * rows + (rows @ self._axes * self._gains) @ self._axes.T


def _default_steps(data: Split, options: TrainingOptions) -> int:
    """Steps that bound the work whatever the widths, and grow with the rows. A clock would not be repeatable."""
    rows, inputs = data.inputs.shape
    outputs = min(data.targets.shape[1], options.hidden[-1])
    weights = inputs * outputs + sum(before * after for before, after in pairwise((inputs, *options.hidden, outputs)))
    affordable = _WORK * max(1, rows / 4000) ** 0.5 / (weights * min(rows, BATCH_ROWS) + _STEP_OVERHEAD)
    return int(max(1000, min(affordable, 130 * rows**0.5)))

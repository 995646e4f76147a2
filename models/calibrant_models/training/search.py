"""Choosing a skip, an input metric and a weight decay by short trials, then training the winner for longer."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from calibrant_models.hosting.network import Dense
from calibrant_models.linalg import principal_axes
from calibrant_models.training.mlp import BATCH_ROWS, Mlp, Split, descend
from calibrant_models.training.options import Progress, TrainingOptions
from calibrant_models.training.skips import Skip, cubic_skip, response_directions, ridge, row_error
from calibrant_models.training.spaces import leading_axes

_MOST_SKIP_ROWS = 20_000
_TRIALS, _FINAL_LENGTH = 6, 4  # the last run is as long as that many trials
_DECAY, _DECAY_FACTOR = 0.3, 6.0
# The work of a default run, in multiply-adds of forward passes. A step's fixed cost counts as `_STEP_OVERHEAD` of them.
_WORK, _STEP_OVERHEAD = 2.5e11, 6e6


@dataclass(frozen=True)
class Recipe:
    """`focused` shows the MLP the inputs weighted by how much the linear fit's outputs respond to them."""

    skip: str
    focused: bool
    decay: float = _DECAY


@dataclass(frozen=True)
class Candidate:
    """A trained recipe: a skip that includes the MLP's linear term, and the MLP's layers, readout last, in float64."""

    recipe: Recipe
    skip: Skip
    layers: list[Dense]
    error: float
    improving: bool


class Search:
    """Fits float64 data on its own device."""

    def __init__(self, data: Split, options: TrainingOptions, generator: torch.Generator, progress: Progress) -> None:
        self._data, self._options, self._generator, self._progress = data, options, generator, progress
        self._steps, self._done = options.steps or _default_steps(data, options), 0

        inputs, targets = data.inputs[:_MOST_SKIP_ROWS], data.targets[:_MOST_SKIP_ROWS]
        self._skips = {
            "off": Skip(Dense(weight=inputs.new_zeros(inputs.shape[1], targets.shape[1]), bias=targets.mean(0)))
        }
        self._directions = inputs[:0].T
        if options.skip != "off":
            self._skips["linear"] = linear = Skip(ridge(inputs, targets))
            self._directions = response_directions(inputs, linear.linear.weight)
        if options.skip in ("auto", "cubic"):
            held_out = data.held_inputs, data.held_targets
            self._skips["cubic"] = cubic_skip(inputs, targets, self._directions, linear, held_out)

    def best(self) -> Candidate:
        length = max(1, self._steps // (_TRIALS + _FINAL_LENGTH))
        best = min((self._train(recipe, length) for recipe in self._recipes()), key=_error)
        # A run that peaked early was overfitting, so it has no use for less decay.
        decays = [_DECAY * _DECAY_FACTOR, _DECAY / _DECAY_FACTOR if best.improving else _DECAY * _DECAY_FACTOR**2]
        best = min([best, *(self._train(replace(best.recipe, decay=decay), length) for decay in decays)], key=_error)
        if best.improving and self._done < self._steps:
            best = min(best, self._train(best.recipe, self._steps - self._done), key=_error)
        self._progress(1.0)
        return best

    def _recipes(self) -> list[Recipe]:
        if (skip := self._options.skip) != "auto":
            return [Recipe(skip, False)] + [Recipe(skip, True)] * (skip != "off")
        data = self._data
        errors = {
            name: float(row_error(skip(data.held_inputs) - data.held_targets)) for name, skip in self._skips.items()
        }
        # Powers extrapolate faster than anything else here, so a narrow win is not worth their risk.
        if errors["cubic"] < 0.1 * errors["linear"]:
            return [Recipe("cubic", True), Recipe("cubic", False)]
        recipes = [Recipe("linear", True), Recipe("linear", False), Recipe("off", False)]
        return recipes + [Recipe("cubic", True)] * (errors["cubic"] < 0.8 * errors["linear"])

    def _train(self, recipe: Recipe, steps: int) -> Candidate:
        """Train an MLP on the skip's residual, scaled and reduced to as many axes as its last layer can span."""
        data, skip = self._data, self._skips[recipe.skip]
        residual, held_residual = data.targets - skip(data.inputs), data.held_targets - skip(data.held_inputs)
        axes = leading_axes(residual, self._options.hidden[-1])
        scale = (residual @ axes).square().mean().sqrt().clamp_min(1e-12)
        metric = _Metric(self._directions if recipe.focused else self._directions[:, :0])
        parts = metric(data.inputs), residual @ axes / scale, metric(data.held_inputs), held_residual @ axes / scale
        scaled = Split(*(part.float() for part in parts))

        mlp = Mlp(data.inputs.shape[1], axes.shape[1], recipe.skip != "off", self._options, self._generator)
        peak = descend(mlp.to(axes.device), scaled, steps, recipe.decay, self._generator, self._advance)

        restore = scale * axes.T
        with torch.no_grad():
            error = float(row_error(mlp(scaled.held_inputs).double() @ restore - held_residual))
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
        return Candidate(recipe, merged, layers, error, improving=peak > 0.7)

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
    return int(max(1000, min(affordable, 200 * rows**0.5)))


def _error(candidate: Candidate) -> float:
    return candidate.error

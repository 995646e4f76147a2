"""The space that a network is fitted in: standardised inputs, and standardised, whitened or compressed targets."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting import Columns
from calibrant_models.linalg import covariance, symmetric_power
from calibrant_models.surrogate.source import leading_axes, varies
from calibrant_models.training.options import TrainingOptions
from calibrant_models.whitening import METHODS

_MOST_WHITENED = 1024
# Wider outputs are fields, and are fitted through their leading components.
_MOST_DIRECT, _FIELD_COMPONENTS = 8192, 256


@dataclass(frozen=True)
class Standardized:
    """rows = (x − mean)·gain, and x = mean + rows·scale. The gain and scale of a constant column are 0."""

    rows: Tensor
    mean: Tensor
    scale: Tensor
    gain: Tensor

    @classmethod
    def of(cls, columns: Columns, device: torch.device) -> Self:
        values = columns.rows.to(device)
        mean, scale = values.mean(0), values.std(0)
        varying = varies(values) & (scale > 0)
        if not varying.any():
            raise InvalidInputError("constant_data", f"every row of {columns.field} is the same: give rows that differ")
        mean, gain = torch.where(varying, mean, values[0]), torch.where(varying, 1 / scale, 0.0)
        return cls((values - mean).mul_(gain), mean, scale * varying, gain)

    def error(self, predicted: Tensor, true: Tensor) -> float:
        """The RMS error over the columns that vary, in their standard deviations."""
        return float(((predicted - true) * self.gain)[:, self.gain > 0].square().mean().sqrt())


@dataclass(frozen=True)
class Split:
    """Inputs (n, p) and targets (n, d) to learn from, and a held-out pair to choose by."""

    inputs: Tensor
    targets: Tensor
    held_inputs: Tensor
    held_targets: Tensor


def row_error(misses: Tensor) -> Tensor:
    """The mean length of the rows. Choices are made on it, since a few rare rows would decide a mean square."""
    return misses.square().sum(1).sqrt().mean()


def choose_targets(outputs: Tensor, options: TrainingOptions) -> tuple[Tensor, Tensor | None]:
    """Targets t (n, k) for standardised outputs z (n, d), and the (k, d) matrix with z = t·matrix, or None if t = z."""
    width = outputs.shape[1]
    if options.targets == "standardized":
        if width <= _MOST_DIRECT:
            return outputs, None
        axes = main_axes(outputs, _FIELD_COMPONENTS)
        return outputs @ axes, axes.T
    if width > _MOST_WHITENED:
        raise InvalidInputError(
            "too_many_outputs",
            f"{options.targets} targets take at most {_MOST_WHITENED:,} outputs, not {width:,}: use standardized",
        )
    if options.targets == "zca":
        correlation = covariance(outputs)
        whitening, colouring = (symmetric_power(correlation, power, options.epsilon) for power in (-0.5, 0.5))
        return outputs @ whitening, colouring
    method = METHODS["anchored"]
    chosen = method.options.model_validate({"min_fidelity": options.min_fidelity, "epsilon": options.epsilon})
    whitener = method.fit(outputs, chosen).calibration
    return outputs @ whitener.whitening, whitener.colouring


def main_axes(rows: Tensor, rank: int) -> Tensor:
    """From 1 to `rank` orthonormal columns that hold most of rows (n, d), even if those are all 0."""
    axes = leading_axes(rows, rank)[1]
    return axes if axes.numel() else torch.eye(rows.shape[1], 1).to(rows)

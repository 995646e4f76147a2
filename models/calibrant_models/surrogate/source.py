"""What a calibration needs to know of the data that a surrogate was trained on."""

from typing import Self

import torch
from torch import Tensor

from calibrant_models.arrays import Array
from calibrant_models.linalg import principal_axes
from calibrant_models.parts import Part

# Up to this many outputs the correlation is exact. Beyond, it is low-rank, so that no array outgrows MAX_VALUES.
MAX_DENSE_WIDTH = 2048
MAX_VALUES = MAX_DENSE_WIDTH**2
MAX_SAMPLE_ROWS = 1024


def varies(rows: Tensor) -> Tensor:
    """Which columns of rows (m, d) differ by more than float64 rounding. The test is relative, so it has no units."""
    low, high = rows.amin(0), rows.amax(0)
    return high - low > 1e-13 * torch.maximum(low.abs(), high.abs())


def spread_evenly(count: int, limit: int, device: torch.device) -> Tensor:
    """At most `limit` evenly spaced indices below `count`, in order."""
    kept = min(count, limit)
    return torch.arange(kept, device=device) * count // kept


def glimpse(rows: Tensor) -> Tensor:
    """A view of at most 256 evenly spaced rows, for statistics that every fit takes and none needs precisely."""
    return rows[:: (len(rows) + 255) // 256]


class SourceMoments(Part, kind="source-moments"):
    """Moments of n source rows with p inputs and d outputs, and a bounded sample of the rows, in their order.

    `scale` is each output's standard deviation or, where `varying` is false, its magnitude (1 if that is 0).
    The outputs' correlation is R = axes diag(variances) axesᵀ, with zero rows for the constant ones.
    `sensitivity` (p, d) is the least-squares slope of standardised outputs on standardised inputs, if small enough.
    """

    n_samples: int
    mean: Array
    scale: Array
    varying: Array
    variances: Array
    axes: Array
    input_mean: Array
    input_scale: Array
    input_varying: Array
    sample_inputs: Array
    sample_outputs: Array
    sample_predictions: Array
    sensitivity: Array | None = None

    @classmethod
    def measure(cls, inputs: Tensor, outputs: Tensor, predictions: Tensor) -> Self:
        """From float64 inputs (n, p), true outputs (n, d) and the model's predictions (n, d), with n at least 2."""
        count, width = outputs.shape
        varying, input_varying = varies(outputs) & ~_solver_noise(outputs, predictions), varies(inputs)
        mean, scale = _column_moments(outputs, varying)
        input_mean, input_scale = _column_moments(inputs, input_varying)
        standard = (outputs - mean).mul_(varying / scale)
        variances, axes = leading_axes(standard, MAX_VALUES // width)
        limit = min(MAX_SAMPLE_ROWS, MAX_VALUES // max(width, inputs.shape[1]))
        sample = spread_evenly(count, limit, outputs.device)
        return cls(
            n_samples=count,
            mean=mean,
            scale=scale,
            varying=varying,
            variances=variances / (count - 1),
            axes=axes.contiguous(),
            input_mean=input_mean,
            input_scale=input_scale,
            input_varying=input_varying,
            sample_inputs=inputs[sample],
            sample_outputs=outputs[sample],
            sample_predictions=predictions[sample],
            sensitivity=_sensitivity((inputs - input_mean).mul_(input_varying / input_scale), standard),
        )

    def correlation(self) -> Array:
        """R as a dense (d, d) matrix."""
        return (self.axes * self.variances) @ self.axes.T


def _sensitivity(inputs: Tensor, outputs: Tensor) -> Tensor | None:
    width = inputs.shape[1]
    if width * max(width, outputs.shape[1]) > MAX_VALUES:
        return None
    gram = inputs.T @ inputs
    gram.diagonal().add_(1.0)
    slopes: Tensor = torch.linalg.solve(gram, inputs.T @ outputs)
    return slopes.contiguous()


def _solver_noise(outputs: Tensor, predictions: Tensor) -> Tensor:
    """Columns that are zero but for a solver's rounding: nine orders below the typical one, and not predictable."""
    size = outputs.abs().amax(0)
    return (size < 1e-9 * size.median()) & ((outputs - predictions).std(0) > 0.5 * outputs.std(0))


def _column_moments(rows: Tensor, varying: Tensor) -> tuple[Tensor, Tensor]:
    mean = torch.where(varying, rows.mean(0), rows[0])
    magnitude = torch.where(varies(rows) | (mean == 0), 1.0, mean.abs())
    return mean, torch.where(varying, rows.std(0), magnitude)


def leading_axes(rows: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The first `rank` principal axes of rows (n, d): exact if that is all of them, else by one subspace iteration."""
    if rank < min(rows.shape):
        start = rows[spread_evenly(len(rows), 2 * rank, rows.device)]
        rows = torch.linalg.qr(rows @ start.T).Q.T @ rows
    values, axes = principal_axes(rows)
    return values[:rank], axes[:, :rank]

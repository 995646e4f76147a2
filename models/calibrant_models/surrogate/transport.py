"""What the methods that match moments share: shrinkage, and testing a map on rows that it was not fitted to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from calibrant_models.method import Fit, Notice
from calibrant_models.surrogate.contract import Correction, Mapping, SurrogateSamples
from calibrant_models.surrogate.intervals import Intervals
from calibrant_models.surrogate.region import Region
from calibrant_models.surrogate.report import (
    SurrogateDiagnostics,
    covariance_factor,
    gram_norm,
    moment_figures,
    paired_figures,
    sampling_variance,
)
from calibrant_models.surrogate.source import SourceMoments

EPSILON = 1e-3
PAIRED_FOLDS = 4

Shrinkage = Annotated[float, Field(ge=0, le=1)] | Literal["auto"]


@dataclass(frozen=True)
class Transport:
    """An affine map of predictions, and what the user should know of it."""

    mapping: Mapping
    shrinkage: float | None = None
    pinned: list[int] = field(default_factory=list)
    reason: str = "This method was asked for."
    chosen: str | None = None
    warnings: tuple[Notice, ...] = ()


def source_factor(source: SourceMoments) -> Tensor:
    """F (k, d) such that FᵀF is the source correlation."""
    return torch.mul(source.axes, source.variances.sqrt()).T


def automatic_shrinkage(factor: Tensor, prior: Tensor, caution: float = 1.0) -> float:
    """1 − b = min(1, κV/‖C − R‖²_F), for covariances C and R given as factors and κ = `caution`."""
    size = gram_norm(factor, factor)
    distance = size - 2 * gram_norm(factor, prior) + gram_norm(prior, prior)
    noise = caution * sampling_variance(factor, size)
    return float(noise / distance) if distance > noise else 1.0


def assess(method: str, samples: SurrogateSamples, fit: Callable[[SurrogateSamples], Transport]) -> Fit[Correction]:
    """Fit on all the rows, then on parts of them to measure the result on the rest."""
    samples.require_rows(2, method)
    transport = fit(samples)
    figures: dict[str, object] = {}
    held_out, intervals, warnings = None, None, transport.warnings
    if samples.predictions is not None:
        held_out = _held_out_predictions(samples, samples.predictions, fit, transport)
        figures = paired_figures(samples.source, samples.outputs, samples.predictions, held_out)
        intervals = Intervals.measure(held_out - samples.outputs)
    elif len(samples.outputs) >= 4:
        figures = moment_figures(samples.source, [_held_out_moments(samples, rows, fit) for rows in _folds(samples, 2)])
    diagnostics = SurrogateDiagnostics.model_validate(
        {
            "chosen": transport.chosen or method,
            "reason": transport.reason,
            "shrinkage": transport.shrinkage,
            "pinned_outputs": transport.pinned,
            **figures,
        }
    )
    if (diagnostics.calibrated_error or 0) > 1.1 * (diagnostics.source_error or 0):
        message = (
            f"On held-out rows this calibration errs by {diagnostics.calibrated_error:.3g} source standard deviations "
            f"and the source model by {diagnostics.source_error:.3g}. Use the method auto."
        )
        warnings += (Notice("worse_than_source", message),)
    correction = Correction(mapping=transport.mapping, region=_region(samples), intervals=intervals)
    return Fit(method, correction, diagnostics, warnings, held_out)


def _region(samples: SurrogateSamples) -> Region:
    if samples.inputs is not None:
        return Region.around(samples.inputs, samples.source, "the calibration's inputs")
    if samples.reference_inputs is not None:
        return Region.around(samples.reference_inputs, samples.source, "the calibration's reference inputs")
    return Region.of_source(samples.source)


def _folds(samples: SurrogateSamples, count: int) -> list[Tensor]:
    position = torch.arange(len(samples.outputs), device=samples.outputs.device)
    return [position % count == fold for fold in range(min(count, len(position)))]


def _held_out_predictions(
    samples: SurrogateSamples, predictions: Tensor, fit: Callable[[SurrogateSamples], Transport], whole: Transport
) -> Tensor:
    if len(predictions) == 2:
        # One row has no covariance, so each row is predicted by moving the whole fit onto the other.
        fitted: Tensor = whole.mapping(None, predictions)
        return fitted + (samples.outputs - fitted).flip(0)
    held_out = torch.empty_like(predictions)
    for rows in _folds(samples, PAIRED_FOLDS):
        held_out[rows] = fit(samples.take(~rows)).mapping(None, predictions[rows])
    return held_out


def _held_out_moments(
    samples: SurrogateSamples, rows: Tensor, fit: Callable[[SurrogateSamples], Transport]
) -> tuple[Tensor, Tensor, Tensor]:
    """The outputs in `rows`, and the mean and covariance factor that a fit to the other rows gives them."""
    mapping, source = fit(samples.take(~rows)).mapping, samples.source
    centre, factor = source.mean[None], source_factor(source) * source.scale
    if samples.reference_predictions is not None:
        centre = samples.reference_predictions.mean(0, keepdim=True)
    mean = mapping(None, centre)
    return samples.outputs[rows], mean[0], mapping(None, centre + factor) - mean


def target_factor(samples: SurrogateSamples) -> Tensor:
    """F (m, d) such that FᵀF is the covariance of the standardised outputs."""
    return covariance_factor(samples.standardize(samples.outputs))

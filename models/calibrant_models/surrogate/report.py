"""What every surrogate fit reports: held-out errors, the covariance error and its noise floor."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from calibrant_models.method import Diagnostics
from calibrant_models.surrogate.source import SourceMoments


class SurrogateDiagnostics(Diagnostics):
    """Errors are root mean squares in source standard deviations. Rows and outputs count from 0."""

    covariance_error: float | None = Field(
        None, description="‖Ĉ − C‖/‖C‖: the calibrated covariance Ĉ against that of held-out outputs, C."
    )
    covariance_noise_floor: float | None = Field(
        None, description="The covariance error that sampling alone gives with this many rows."
    )
    mean_error: float | None = Field(None, description="The calibrated mean against that of held-out outputs.")
    shrinkage: float | None = Field(None, description="The weight of the prior in the target covariance, 0 to 1.")
    source_error: float | None = Field(None, description="The source model's error on the rows. Needs inputs.")
    calibrated_error: float | None = Field(None, description="The calibration's error on held-out rows. Needs inputs.")
    source_error_by_output: list[float] | None = None
    calibrated_error_by_output: list[float] | None = None
    pinned_outputs: list[int] = Field([], description="Outputs that the shift made constant, and are served exactly.")
    ignored_rows: list[int] = Field([], description="Rows left out because they disagree with the others.")
    driving_outputs: list[int] = Field([], description="The predicted outputs that the correction depends on most.")


def paired_figures(source: SourceMoments, outputs: Tensor, predictions: Tensor, held_out: Tensor) -> dict[str, object]:
    """Diagnostics from true outputs, the source model's predictions and held-out calibrated ones, all (m, d)."""
    before = ((predictions - outputs) / source.scale).square().mean(0)
    after = ((held_out - outputs) / source.scale).square().mean(0)
    return {
        "source_error": float(before.mean().sqrt()),
        "calibrated_error": float(after.mean().sqrt()),
        "source_error_by_output": before.sqrt().tolist(),
        "calibrated_error_by_output": after.sqrt().tolist(),
        **moment_figures(source, [(outputs, held_out.mean(0), covariance_factor(held_out))]),
    }


def moment_figures(source: SourceMoments, folds: Sequence[tuple[Tensor, Tensor, Tensor]]) -> dict[str, object]:
    """Pooled over folds of held-out outputs (m, d), the calibrated mean (d,) and F (k, d) with Ĉ = FᵀF."""
    totals = source.scale.new_zeros(4)
    for outputs, mean, factor in folds:
        held_out, factor = covariance_factor(outputs) / source.scale, factor / source.scale
        size = gram_norm(held_out, held_out)
        gap = gram_norm(factor, factor) - 2 * gram_norm(factor, held_out) + size
        offset = ((mean - outputs.mean(0)) / source.scale).square().mean()
        totals += torch.stack([size, gap.clamp_min(0), sampling_variance(held_out, size), offset])
    size, gap, noise, offset = totals.tolist()
    figures: dict[str, object] = {"mean_error": (offset / len(folds)) ** 0.5}
    if size > 0:
        figures |= {"covariance_error": (gap / size) ** 0.5, "covariance_noise_floor": (noise / size) ** 0.5}
    return figures


def covariance_factor(rows: Tensor) -> Tensor:
    """F (m, d) such that FᵀF is the covariance of rows (m, d)."""
    return torch.div(rows - rows.mean(0), (len(rows) - 1) ** 0.5)


def gram_norm(first: Tensor, second: Tensor) -> Tensor:
    """⟨AᵀA, BᵀB⟩ = ‖ABᵀ‖²_F for A (m, d) and B (k, d), by whichever route has the smaller matrices."""
    if len(first) * len(second) <= first.shape[1] ** 2:
        return (first @ second.T).square().sum()
    gram = first.T @ first
    return (gram * (gram if second is first else second.T @ second)).sum()


def sampling_variance(factor: Tensor, size: Tensor) -> Tensor:
    """V = m²(mean‖z̃‖⁴ − ‖Z̃ᵀZ̃/m‖²_F)/(m − 1)³, which estimates E‖C − E C‖²_F, from C's factor and ‖C‖²_F."""
    count = len(factor)
    return ((count * factor.square().sum(1).square().sum() - size) / (count - 1)).clamp_min(0)

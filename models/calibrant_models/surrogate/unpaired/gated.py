"""`auto` with outputs only: serve the source model unless a shift is clear, and then move its outputs least."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from calibrant_models.linalg import principal_axes
from calibrant_models.method import Fit, Notice
from calibrant_models.surrogate.affine import Unchanged, affine_map
from calibrant_models.surrogate.bures import bures_change
from calibrant_models.surrogate.constants import Limits, constant_outputs, moved, pinned_outputs
from calibrant_models.surrogate.contract import Correction, SurrogateSamples
from calibrant_models.surrogate.report import covariance_factor
from calibrant_models.surrogate.transport import (
    EPSILON,
    Transport,
    assess,
    automatic_shrinkage,
    target_factor,
)
from calibrant_models.surrogate.unpaired.gate import Shift, measure_shift, source_mean_noise
from calibrant_models.surrogate.unpaired.local import Ordinary, estimate_mean_shift, estimate_slope

FEWEST_ROWS = 8
# κ in the covariance's shrinkage, where its own test did not fire.
CAUTION = 4.0

AMBIGUOUS = Notice(
    "input_shift_ambiguous",
    "Outputs alone cannot tell changed inputs from a changed response. This calibration assumes that the inputs are "
    "distributed as in training; if they have shifted, it counts that shift twice. Send reference_inputs (typical "
    "inputs of this domain, unlabelled) or the inputs that belong to the outputs.",
)


def fit_gated(samples: SurrogateSamples) -> Fit[Correction]:
    samples.require_rows(FEWEST_ROWS, "auto without inputs", "Send more rows, or the inputs that belong to them.")
    source = samples.source
    pinned = pinned_outputs(samples, constant_outputs(samples), Limits.of_source(source))
    shift, listed = measure_shift(samples), moved(samples, pinned).nonzero()[:, 0].tolist()
    tests = f"The mean's test is at {shift.mean:.3g} times its threshold and the covariance's at {shift.covariance:.3g}"
    if max(shift.mean, shift.covariance) <= 1 and not listed:
        kept = Transport(Unchanged(), 1.0, chosen="source", reason=f"{tests}, so the source model is served unchanged.")
        return assess("bures", samples, lambda _: kept)

    fit = assess("bures", samples, partial(_transport, shift=shift, pinned=pinned, ordinary=Ordinary.of(source)))
    reason = f"{tests}, and {len(listed)} outputs became constant, so the outputs have shifted."
    return replace(
        fit,
        diagnostics=fit.diagnostics.model_copy(update={"reason": reason, "pinned_outputs": listed}),
        warnings=(AMBIGUOUS,) if samples.reference_predictions is None else (),
    )


def _transport(samples: SurrogateSamples, shift: Shift, pinned: Tensor, ordinary: Ordinary) -> Transport:
    """ŷ = z̄ + (a − ā)(I + M), where ā is what the model predicted on average for these rows, as far as is known."""
    source, rows = samples.source, samples.standardize(samples.outputs)
    mean, origin = rows.mean(0), ordinary.factor
    base, base_noise = torch.zeros_like(mean), source_mean_noise(source)
    if samples.reference_predictions is not None:
        reference = samples.standardize(samples.reference_predictions)
        base, base_noise, origin = reference.mean(0), 1 / len(reference), _reference_factor(reference, origin)

    change = estimate_mean_shift(mean - base, 1 / len(rows) + base_noise, ordinary)
    local = estimate_slope(rows - mean, change, pinned & source.varying, ordinary)
    caution = 1.0 if shift.covariance > 1 else CAUTION
    (down, up), shrinkage = _match_covariance(local, origin, target_factor(samples), ~pinned, caution)
    start = source.mean + (mean - change.mean) * samples.scale
    end = torch.where(pinned, samples.outputs[0], samples.outputs.mean(0))
    return Transport(affine_map(samples, start, end, down, up, ~pinned), shrinkage)


def _match_covariance(
    local: tuple[Tensor, Tensor], origin: Tensor, target: Tensor, free: Tensor, caution: float
) -> tuple[tuple[Tensor, Tensor], float]:
    """Factors of M, and the target's shrinkage. Covariances are given as factors, and `local` as factors of a slope.

    M averages two maps that err in different ways: the local slope followed by a Bures map for what it leaves, and
    a plain Bures map, which assumes less and so gains weight with the rows.
    """
    down, up = local
    if len(up):
        sloped = (origin + origin @ down @ up) * free
        if (left := automatic_shrinkage(target, sloped, 1.5 * caution)) < 1:
            next_down, next_up = bures_change(sloped, target, left, EPSILON)
            down, up = torch.cat([down, next_down + down @ (up @ next_down)], 1), torch.cat([up, next_up])
    if (shrinkage := automatic_shrinkage(target, origin * free, caution)) < 1:
        share = 0.8 * (1 - shrinkage) * len(target) / (len(target) + 64) if len(up) else 1.0
        plain_down, plain_up = bures_change(origin, target, shrinkage, EPSILON)
        down, up = torch.cat([down, plain_down], 1), torch.cat([(1 - share) * up, share * plain_up])
    return (down, up), shrinkage


def _reference_factor(reference: Tensor, prior: Tensor) -> Tensor:
    """The factor of the reference predictions' covariance, shrunk to the source's."""
    if len(reference) < FEWEST_ROWS:
        return prior
    factor = covariance_factor(reference)
    shrinkage = automatic_shrinkage(factor, prior)
    variances, axes = principal_axes(torch.cat([factor * (1 - shrinkage) ** 0.5, prior * shrinkage**0.5]))
    return (axes * variances.sqrt()).T[: 2 * len(prior)]

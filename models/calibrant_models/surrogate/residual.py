"""`residual`: learn the source model's error from solved cases, and serve as much of it as held-out rows support."""

from dataclasses import replace

import torch
from torch import Tensor

from calibrant_models.errors import InvalidInputError
from calibrant_models.method import Fit, Notice, Options
from calibrant_models.surrogate.affine import Unchanged
from calibrant_models.surrogate.constants import TOLERANCE, moved
from calibrant_models.surrogate.contract import Correction, Mapping, SurrogateSamples
from calibrant_models.surrogate.intervals import Intervals
from calibrant_models.surrogate.paired.copies import originals
from calibrant_models.surrogate.paired.mapping import Residual
from calibrant_models.surrogate.paired.outliers import bad_rows
from calibrant_models.surrogate.paired.regression import fit_regression
from calibrant_models.surrogate.paired.rows import Rows
from calibrant_models.surrogate.paired.trust import harmless_share, trust
from calibrant_models.surrogate.paired.validation import Validation, cross_validate
from calibrant_models.surrogate.region import Region
from calibrant_models.surrogate.report import SurrogateDiagnostics, paired_figures

# A correction that is trusted with less than this share of the error is not worth serving.
LEAST_TRUST = 0.1
LISTED_ROWS = 20


def fit_residual(samples: SurrogateSamples, options: Options) -> Fit[Correction]:
    inputs, predictions = samples.pairs("residual")
    samples.require_rows(2, "residual")
    original = originals(inputs, samples.outputs, samples.source)
    kept = torch.unique(original)
    if len(kept) < 2:
        raise InvalidInputError("too_few_rows", "residual needs at least 2 different rows, but all the rows are equal.")
    rows = Rows.of(used := samples if len(kept) == len(inputs) else samples.take(kept))
    validation = cross_validate(rows)
    if len(bad := kept[bad_rows(rows, validation.misses)]):
        del rows, used, validation
        kept = kept[~torch.isin(kept, bad)]
        rows = Rows.of(used := samples.take(kept))
        validation = cross_validate(rows)
    fit = _fit(used, rows, validation)
    if len(kept) == len(inputs):
        return fit

    # An ignored row took no part in the fit, so its prediction is held out too.
    held_out = fit.calibration.mapping(inputs, predictions).clone()
    held_out[kept] = fit.held_out
    ignored = torch.isin(original, bad).nonzero()[:, 0].tolist()
    diagnostics = fit.diagnostics.model_copy(update={"ignored_rows": ignored})
    warnings = (_outlier_notice(ignored),) if ignored else ()
    return replace(fit, diagnostics=diagnostics, warnings=warnings, held_out=held_out[original])


def _fit(samples: SurrogateSamples, rows: Rows, validation: Validation) -> Fit[Correction]:
    (inputs, predictions), outputs, misses = samples.pairs("residual"), samples.outputs, validation.misses
    regression = fit_regression(rows)
    pinned, before = moved(samples, rows.pinned), (outputs - predictions) / rows.scale
    # The fit saw only the mean of a saturated output's residuals, and it misses by the rest too.
    misses = misses + (before - rows.residuals)
    whole = Residual.fold(rows, regression, misses.square().mean(0).sqrt(), outputs[0])
    share, sizes = trust(rows, before, misses), before.square().sum(0)
    share = torch.where(rows.pinned, 1.0, share * harmless_share(rows, before, whole.scaled(share)))
    served = bool(pinned.any() or share @ sizes > LEAST_TRUST * sizes.sum())
    mapping: Mapping = Unchanged()
    gain, errors = 1.0, outputs - predictions
    if served:
        mapping, gain = whole.scaled(share), validation.gain_at_full_size(regression)
        errors = torch.lerp(before, gain * misses, share) * rows.scale

    figures = paired_figures(samples.source, outputs, predictions, outputs - errors)
    diagnostics = SurrogateDiagnostics.model_validate(
        {
            "chosen": "residual" if served else "source",
            "reason": _reason(served, figures),
            "pinned_outputs": pinned.nonzero()[:, 0].tolist(),
            "driving_outputs": regression.selected.tolist() if served else [],
            **figures,
        }
    )
    region = Region.around(inputs, samples.source, "the calibration's inputs")
    correction = Correction(mapping=mapping, region=region, intervals=_intervals(rows, errors, gain))
    return Fit("residual", correction, diagnostics, held_out=outputs - errors)


def _intervals(rows: Rows, errors: Tensor, gain: float) -> Intervals:
    # A solver holds an output constant only to within rounding, which bounds of no width would miss.
    errors = errors.abs().maximum(TOLERANCE * rows.scale)
    # A few rows can understate one output's spread, so the typical output's and the source's are added to it.
    typical = (errors / rows.scale).square().mean(0).masked_fill(~rows.source.varying, torch.nan).nanmedian()
    floor = (rows.usual_error + typical.nan_to_num() * rows.source.varying).sqrt() * rows.scale * ~rows.pinned
    # Joint bounds rest on each row's worst output, which gains less from more rows than the typical one does.
    return Intervals.measure(errors, floor, 1 / gain)


def _reason(served: bool, figures: dict[str, object]) -> str:
    if served:
        return (
            f"On held-out rows the correction takes the error from {figures['source_error']:.3g} to "
            f"{figures['calibrated_error']:.3g} source standard deviations."
        )
    return "On held-out rows no correction clearly beat the source model, so it is served unchanged, with bounds."


def _outlier_notice(ignored: list[int]) -> Notice:
    named = ", ".join(f"row {row}" for row in ignored[:LISTED_ROWS])
    more = f" and {len(ignored) - LISTED_ROWS} more" * (len(ignored) > LISTED_ROWS)
    message = (
        f"Left out {named}{more} (counting from 0), which the other rows contradict. "
        "Check for cases from another domain, or inputs and outputs that do not belong together."
    )
    return Notice("outlier_rows", message)

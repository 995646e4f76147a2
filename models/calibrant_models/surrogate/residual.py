"""`residual`: learn the source model's error from solved cases, and serve as much of it as held-out rows support."""

import torch
from torch import Tensor

from calibrant_models.errors import InvalidInputError
from calibrant_models.method import Fit, Notice, Options
from calibrant_models.surrogate.affine import Unchanged
from calibrant_models.surrogate.constants import moved
from calibrant_models.surrogate.contract import Correction, Mapping, SurrogateSamples
from calibrant_models.surrogate.intervals import Intervals
from calibrant_models.surrogate.paired.mapping import Residual
from calibrant_models.surrogate.paired.regression import fit_regression
from calibrant_models.surrogate.paired.rows import Rows
from calibrant_models.surrogate.paired.validation import bad_rows, cross_validate, gain_at_full_size, trust
from calibrant_models.surrogate.region import Region
from calibrant_models.surrogate.report import SurrogateDiagnostics, paired_figures

# A correction that is trusted with less than this share of the error is not worth serving.
LEAST_TRUST = 0.1
LISTED_ROWS = 20


def fit_residual(samples: SurrogateSamples, options: Options) -> Fit[Correction]:
    if samples.inputs is None or samples.predictions is None:
        raise InvalidInputError(
            "inputs_needed", "residual needs the inputs that belong to the outputs. Send inputs, or use auto."
        )
    samples.require_rows(2, "residual")
    inputs, predictions, outputs = samples.inputs, samples.predictions, samples.outputs
    given = inputs, predictions
    rows = Rows.of(samples, inputs, predictions)
    misses, expected = cross_validate(rows)
    kept = torch.ones_like(outputs[:, 0], dtype=torch.bool)
    if ignored := bad_rows(rows, misses):
        kept[ignored] = False
        samples, inputs, predictions, outputs = samples.take(kept), inputs[kept], predictions[kept], outputs[kept]
        rows = Rows.of(samples, inputs, predictions)
        misses, expected = cross_validate(rows)

    regression = fit_regression(rows)
    gain = gain_at_full_size(misses, expected, regression)
    pinned, before = moved(samples, rows.pinned), (outputs - predictions) / rows.scale
    share = torch.where(rows.pinned, 1.0, trust(rows, before, misses))
    sizes = before.square().sum(0)
    served = bool(pinned.any() or share @ sizes > LEAST_TRUST * sizes.sum())
    mapping: Mapping = Unchanged()
    if served:
        mapping = Residual.fold(rows, regression, share, misses.square().mean(0).sqrt(), outputs[0])
    errors = torch.lerp(before, gain * misses, share * served) * rows.scale

    figures = paired_figures(samples.source, outputs, predictions, outputs - errors)
    diagnostics = SurrogateDiagnostics.model_validate(
        {
            "chosen": "residual" if served else "source",
            "reason": _reason(served, figures),
            "pinned_outputs": pinned.nonzero()[:, 0].tolist(),
            "ignored_rows": ignored,
            "driving_outputs": regression.selected.tolist() if served else [],
            **figures,
        }
    )
    # An ignored row took no part in the fit, so its prediction is held out too.
    held_out = samples.outputs.new_empty(given[1].shape)
    held_out[kept], held_out[~kept] = outputs - errors, mapping(given[0][~kept], given[1][~kept])
    region = Region.around(inputs, samples.source, "the calibration's inputs")
    # Joint bounds rest on each row's worst output, which gains less from more rows than the typical one does.
    intervals = Intervals.measure(
        errors, rows.usual_error.sqrt() * rows.scale * ~rows.pinned, 1 / gain if served else 1
    )
    correction = Correction(mapping=mapping, region=region, intervals=intervals)
    return Fit("residual", correction, diagnostics, _warnings(ignored), held_out)


def _reason(served: bool, figures: dict[str, object]) -> str:
    if served:
        return (
            f"On held-out rows the correction takes the error from {figures['source_error']:.3g} to "
            f"{figures['calibrated_error']:.3g} source standard deviations."
        )
    return "On held-out rows no correction clearly beat the source model, so it is served unchanged, with bounds."


def _warnings(ignored: list[int]) -> tuple[Notice, ...]:
    if not ignored:
        return ()
    named = ", ".join(f"row {row}" for row in ignored[:LISTED_ROWS])
    more = f" and {len(ignored) - LISTED_ROWS} more" * (len(ignored) > LISTED_ROWS)
    message = (
        f"Left out {named}{more} (counting from 0), which the other rows contradict. "
        "Check for cases from another domain, or inputs and outputs that do not belong together."
    )
    return (Notice("outlier_rows", message),)

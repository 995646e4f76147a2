"""`auto`: `residual` where inputs came with the outputs, and gated `bures` where they did not."""

from calibrant_models.method import Fit, Options
from calibrant_models.surrogate.contract import Correction, SurrogateSamples
from calibrant_models.surrogate.residual import fit_residual
from calibrant_models.surrogate.unpaired.gated import fit_gated


def fit_auto(samples: SurrogateSamples, options: Options) -> Fit[Correction]:
    return fit_gated(samples) if samples.inputs is None else fit_residual(samples, options)

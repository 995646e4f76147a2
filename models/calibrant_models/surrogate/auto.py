"""`auto`: `residual` where inputs came with the outputs, and gated `bures` where they did not."""

from calibrant_models.method import Fit, Options
from calibrant_models.surrogate.bures import BuresOptions, fit_bures
from calibrant_models.surrogate.contract import Correction, SurrogateSamples
from calibrant_models.surrogate.residual import fit_residual


def fit_auto(samples: SurrogateSamples, options: Options) -> Fit[Correction]:
    return fit_bures(samples, BuresOptions()) if samples.inputs is None else fit_residual(samples, options)

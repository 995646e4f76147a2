"""Closed-form calibration of a surrogate's outputs. To add a method, write its module and list it in `METHODS`."""

from calibrant_models.method import Method, Options
from calibrant_models.surrogate.auto import fit_auto
from calibrant_models.surrogate.bures import BuresOptions, fit_bures
from calibrant_models.surrogate.contract import Correction, SurrogateSamples
from calibrant_models.surrogate.residual import fit_residual
from calibrant_models.surrogate.zca import ZcaOptions, fit_diagonal, fit_zca

METHODS: dict[str, Method[SurrogateSamples, Correction]] = {
    "auto": Method(fit_auto, Options),
    "zca": Method(fit_zca, ZcaOptions),
    "diagonal": Method(fit_diagonal, ZcaOptions),
    "bures": Method(fit_bures, BuresOptions),
    "residual": Method(fit_residual, Options),
}

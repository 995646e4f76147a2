"""Zero-shot forecasting from a context trajectory."""

from calibrant_models.forecast.contract import Forecaster, ForecastSamples
from calibrant_models.forecast.dynabase import DynabaseDiagnostics, DynabaseOptions, fit_dynabase
from calibrant_models.method import Method

_DYNABASE = Method(fit_dynabase, DynabaseOptions, (DynabaseDiagnostics,))
METHODS: dict[str, Method[ForecastSamples, Forecaster]] = {"auto": _DYNABASE, "dynabase": _DYNABASE}

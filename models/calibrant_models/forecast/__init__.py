"""Zero-shot forecasting from a context trajectory."""

from calibrant_models.forecast import methods
from calibrant_models.forecast.contract import Forecaster, ForecastSamples
from calibrant_models.forecast.methods import DynabaseOptions, ForecastOptions
from calibrant_models.method import Method

METHODS: dict[str, Method[ForecastSamples, Forecaster]] = {
    "auto": Method(methods.fit_auto, ForecastOptions),
    "dynabase": Method(methods.fit_dynabase, DynabaseOptions),
    "kernel": Method(methods.fit_kernel, ForecastOptions),
    "autoregression": Method(methods.fit_autoregression, ForecastOptions),
    "analogues": Method(methods.fit_analogues, ForecastOptions),
}

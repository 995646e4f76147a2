"""The forecast methods: each prepares the context, back-tests its own candidates, and assembles the best."""

from dataclasses import replace
from itertools import product

from pydantic import Field

from calibrant_models.errors import InvalidInputError
from calibrant_models.forecast import dynabase
from calibrant_models.forecast.analogues import search_analogues
from calibrant_models.forecast.assembly import assemble
from calibrant_models.forecast.autoregression import try_persistence
from calibrant_models.forecast.autoregression_search import search_long, search_short
from calibrant_models.forecast.backtest import Backtest, Candidate, best
from calibrant_models.forecast.context import Context
from calibrant_models.forecast.contract import Forecaster, ForecastSamples
from calibrant_models.forecast.diagnostics import ForecastDiagnostics
from calibrant_models.forecast.kernel_search import MIN_TRANSITIONS, is_settled, search_kernels
from calibrant_models.method import Fit, Notice, Options


class ForecastOptions(Options):
    horizon: int = Field(32, ge=1, description="The steps that you mean to forecast. Models are chosen for it.")
    despike: bool = Field(True, description="Replace isolated spikes before fitting.")


class DynabaseOptions(ForecastOptions):
    """`delays`, `exclusion` and `convex`, where left out, are chosen by held-out rollouts."""

    ridge: float | None = Field(None, ge=0, description="λ. By default, only enough to make the solution unique.")
    exclusion: int | None = Field(None, ge=0, le=10**7, description="A neighbour is more than this many steps away.")
    delays: int | None = Field(None, ge=1, le=256, description="The states in a window.")
    convex: bool | None = Field(None, description="Solve exactly on α, β ≥ 0, α + β ≤ 1.")
    standardize: bool = Field(True, description="Measure in standard deviations. False takes the rows as they are.")


class DynabaseDiagnostics(ForecastDiagnostics):
    exclusion: int
    delays: int
    convex: bool
    transitions: int = Field(description="How many the coefficients come from.")


def fit_auto(samples: ForecastSamples, options: ForecastOptions) -> Fit[Forecaster]:
    backtest = _plan(samples, options)
    candidates = [try_persistence(backtest), *search_short(backtest)]
    if len(backtest.context.transitions(1)) < MIN_TRANSITIONS:
        return assemble(backtest, candidates + search_long(backtest), options.horizon)
    delays = min(4 if backtest.context.channels == 1 else 1, backtest.past)
    setting = dynabase.Setting(delays, exclusion=4, convex=False, ridge=None, standardize=True, restless=True)
    retrieval = dynabase.try_settings(backtest, [setting])[setting]
    candidates += [*search_kernels(backtest), retrieval]
    if not is_settled(best(candidates)):
        candidates += search_long(backtest) + search_analogues(backtest)
    return assemble(backtest, candidates, options.horizon, ForecastDiagnostics, **_coefficients(retrieval))


def fit_kernel(samples: ForecastSamples, options: ForecastOptions) -> Fit[Forecaster]:
    backtest = _plan(samples, options)
    if len(backtest.context.transitions(1)) < MIN_TRANSITIONS:
        raise InvalidInputError("too_few_rows", f"kernel needs over {MIN_TRANSITIONS} rows; send more, or use auto")
    return assemble(backtest, search_kernels(backtest), options.horizon)


def fit_autoregression(samples: ForecastSamples, options: ForecastOptions) -> Fit[Forecaster]:
    backtest = _plan(samples, options)
    return assemble(
        backtest, [try_persistence(backtest), *search_short(backtest), *search_long(backtest)], options.horizon
    )


def fit_analogues(samples: ForecastSamples, options: ForecastOptions) -> Fit[Forecaster]:
    backtest = _plan(samples, options)
    if not (candidates := search_analogues(backtest)):
        raise InvalidInputError(
            "unsuitable_method", "analogues needs about 250 rows, at most 32 channels and no inputs; use auto"
        )
    return assemble(backtest, candidates, options.horizon)


def fit_dynabase(samples: ForecastSamples, options: DynabaseOptions) -> Fit[Forecaster]:
    context = Context.prepare(samples, despike=options.despike and options.standardize)
    if options.delays and not len(context.transitions(options.delays)):
        raise InvalidInputError(
            "too_few_rows", f"options.delays is {options.delays}, and no trajectory is longer than that"
        )
    backtest = Backtest.plan(context, options.horizon, options.delays or 1)
    settings = _settings(backtest, options)
    tried = dynabase.try_settings(backtest, settings) if len(settings) > 1 else {}
    setting = min(tried, key=lambda setting: tried[setting].loss, default=settings[0])
    candidate, transitions = dynabase.fit_setting(backtest, setting)
    chosen = {"exclusion": setting.exclusion, "delays": setting.delays, "convex": setting.convex}
    figures = {**chosen, **_coefficients(candidate), "transitions": transitions}
    fit = assemble(backtest, [candidate], options.horizon, DynabaseDiagnostics, **figures)
    if transitions < len(context.transitions(setting.delays)) - 2 * setting.exclusion - 1:
        message = f"Searching every neighbour would take too long, so α and β come from {transitions} transitions."
        return replace(fit, warnings=(*fit.warnings, Notice("sampled_transitions", message)))
    return fit


def _plan(samples: ForecastSamples, options: ForecastOptions) -> Backtest:
    return Backtest.plan(Context.prepare(samples, despike=options.despike), options.horizon)


def _settings(backtest: Backtest, options: DynabaseOptions) -> list[dynabase.Setting]:
    """Every combination of the options that were left out."""
    context = backtest.context
    longest = max(1, min(backtest.past, 256 // context.rows.shape[1]))
    delays = sorted({min(lags, longest) for lags in ((1, 4, 16) if context.channels == 1 else (1, 4))})
    choices = product(
        delays if options.delays is None else [options.delays],
        sorted({0, min(8, len(context.rows) // 8)}) if options.exclusion is None else [options.exclusion],
        [False, True] if options.convex is None else [options.convex],
    )
    restless = options.convex is None
    return [dynabase.Setting(*choice, options.ridge, options.standardize, restless) for choice in choices]


def _coefficients(candidate: Candidate) -> dict[str, float]:
    alpha, beta = candidate.model.parameters()["alpha_beta"].tolist()
    return {"alpha": alpha, "beta": beta}

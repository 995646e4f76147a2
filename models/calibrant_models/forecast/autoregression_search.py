"""Which autoregressions to try. A form's filters are what its ridge shrinks, so each form is a different prior."""

from dataclasses import replace

import numpy as np

from calibrant_models.arrays import Floats
from calibrant_models.forecast.autoregression import Form, try_autoregression
from calibrant_models.forecast.backtest import Backtest, Candidate
from calibrant_models.forecast.indexing import host
from calibrant_models.forecast.seasons import find_periods
from calibrant_models.forecast.warping import try_warped

_RIDGES = (1e-4, 3e-2, 1.0)
_EXACT_RIDGES = (1e-11, 1e-4, 3e-2)  # for forms that can fit a noise-free linear system
_LONG = 128
_MAX_COUPLED_VALUES = 64


def search_short(backtest: Backtest) -> list[Candidate]:
    """The two forms that are cheap enough to try on any context."""
    lags = min(32, backtest.past)
    forms = [Form(f"{lags} lags", np.eye(lags)), Form(f"{lags - 1} increments", _increments(lags))]
    return _try(backtest, forms, _EXACT_RIDGES)


def search_long(backtest: Backtest) -> list[Candidate]:
    """Forms for measured series: long memory, other channels and seasons."""
    context = backtest.context
    # Wide contexts get shorter memories, since the cost is channels·lags².
    lags = min(_LONG if context.channels <= 16 else 32, backtest.past)
    few = min(4, lags)
    levels = Form("moving averages and the level", _averages(lags, level=True))
    forms = [
        Form(f"{few} lags", np.eye(few)),
        Form(f"{few - 1} increments", _increments(few)),
        Form(f"{lags - 1} increments without drift", _increments(lags), constant=False),
        Form("moving averages without drift", _averages(lags, level=False), constant=False),
        levels,
    ]
    if 1 < context.channels <= _MAX_COUPLED_VALUES // 2:
        forms.append(replace(levels, name="all channels", coupled_lags=2))
    periods = find_periods(host(context.states[-context.before[-1] :]))
    seasonal = [form for period in periods for form in _seasonal_forms(backtest, period, lags)]
    warped = try_warped(backtest, lambda warped: _try(warped, [levels, *seasonal[:2]], _RIDGES[:2]))
    return _try(backtest, forms + seasonal, _RIDGES) + warped


def _seasonal_forms(backtest: Backtest, period: float, lags: int) -> list[Form]:
    """Earlier seasons follow a pattern that changes; harmonics of the clock average out the noise in a fixed one."""
    rows, season, forms = round(period), f"period {period:.5g}", []
    if rows + 2 <= backtest.past:
        seasons = _seasons(min(backtest.past, 8 * rows + 2), rows)
        forms += [
            Form(f"earlier seasons of {season}", seasons),
            Form(f"the last season of {season}", _seasons(rows + 2, rows), constant=False),
        ]
    if backtest.context.one_clock:
        count, few = min(12, rows // 2), min(4, lags)
        drifting = Form(f"harmonics of {season}", _averages(lags, level=False), period=period, harmonics=count)
        steady = replace(drifting, name=f"{few} lags and harmonics of {season}", filters=np.eye(few))
        forms = [drifting, *forms, steady]
        if count > 2:
            forms.append(Form(f"2 harmonics of {season}", _averages(lags, level=True), period=period, harmonics=2))
    return forms


def _try(backtest: Backtest, forms: list[Form], ridges: tuple[float, ...]) -> list[Candidate]:
    context = backtest.context
    if context.inputs:
        # Inputs act through the shared terms, which must stay few because every channel solves for them.
        lags = min(4, _MAX_COUPLED_VALUES // context.rows.shape[1])
        forms = [replace(form, coupled_lags=lags) for form in forms]
    return [candidate for form in forms for candidate in try_autoregression(backtest, form, ridges)]


def _increments(lags: int) -> Floats:
    return np.diff(np.eye(lags), axis=1)


def _averages(lags: int, *, level: bool) -> Floats:
    """Exponential averages over doubling times less the newest value, three increments, and the `level` itself."""
    age = np.arange(lags)[::-1, None]
    weights = np.exp(-age / 2.0 ** np.arange(lags.bit_length()))
    newest = (age == 0).astype(float)
    return np.hstack([weights / weights.sum(0) - newest, _increments(lags)[:, -3:], newest[:, : int(level)]])


def _seasons(lags: int, period: int) -> Floats:
    """What happened around this point of earlier seasons, recent ones counting more, and then `_averages`."""
    count = (lags - 2) // period
    weights = 0.7 ** np.arange(count)
    around = np.zeros((lags, 4))
    for column, ahead in enumerate(range(-1, 3)):
        around[lags - 1 + ahead - period * np.arange(1, count + 1), column] = weights / weights.sum()
    whole = np.r_[np.zeros(lags - period), np.full(period, 1 / period)]
    changes = np.c_[around[:, 1], whole] - np.eye(1, lags, lags - 1).T
    return np.hstack([np.diff(around, axis=1), changes, _averages(lags, level=False)])

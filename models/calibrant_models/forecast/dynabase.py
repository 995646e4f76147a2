"""DynaBase (after arXiv:2607.14937). For a state q, with n its nearest context state and s that state's successor,

    q′ = q + α(n − q) + β(s − q).

With the context's transitions stacked as X = [n − q, s − q] and y = q_next − q, (α, β) = (XᵀX + λI)⁻¹Xᵀy. A state
would find itself, which gives (0, 1) and a replay of the context, so the fit excludes neighbours that are near in time.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from calibrant_models.arrays import Array, Floats, place
from calibrant_models.errors import InvalidInputError
from calibrant_models.forecast.backtest import Backtest, Candidate
from calibrant_models.forecast.context import Context
from calibrant_models.forecast.dynamics import OneStep, Starts, Step
from calibrant_models.forecast.indexing import Indices, beside, evenly, host
from calibrant_models.forecast.neighbours import TREE_WIDTH, Library, barred_scores, nudged

_LIBRARY_VALUES = 2**25
_DELAY_VALUES = 2**18  # windows are too wide for a tree, so a long context's are thinned
_BACKTEST_VALUES = 2**15  # a back-test searches a thinned library, since it searches thousands of times
_SEARCH_WORK = 2**33
_TRIAL_TRANSITIONS = 256


class Dynabase(OneStep, kind="forecast_dynabase"):
    """`weights` is [[α, β]]. The library is the windows of `rows` that close at `ends`, times `metric`.

    `held_out`, in a back-test, is the range of rows that each fold may not retrieve. A `restless` model now and then
    looks a little aside for its neighbour, which the formula alone never does.
    """

    rows: Array
    ends: Array
    metric: Array
    held_out: Array | None = None
    restless: bool = False

    @property
    def method(self) -> str:
        return "dynabase"

    @cached_property
    def library(self) -> Library:
        width = self.rows.shape[1]
        cells = beside(np.arange(len(self.metric)), self.ends) + width * (self.ends[:, None] + 1 - self.lags)
        return Library(self.rows.reshape(-1)[cells] * self.metric)

    def work(self, steps: int) -> int:
        return steps * self.library.work()

    def derived_bytes(self) -> int:
        return Library.size(len(self.ends), len(self.metric))

    def parameters(self) -> dict[str, Array]:
        return {"alpha_beta": self.weights[0]}

    def pick(self, index: Any) -> Self:
        weights = self.weights[index]
        held_out = self.held_out[index] if self.held_out is not None and weights.ndim > 2 else None
        return replace(self, weights=weights, held_out=held_out)

    def stepper(self, starts: Starts) -> Step:
        inputs, library, metric, ends = starts.inputs.shape[-1], self.library, self.metric, self.ends
        states, newest = self.rows[:, inputs:], np.s_[len(metric) - self.rows.shape[1] : len(metric) - inputs]
        alpha, beta = self.weights[..., :1], self.weights[..., 1:]
        stay = 1 - alpha - beta
        barred = None if self.held_out is None else barred_scores(ends, ends, self.held_out)

        def step(windows: Array, number: int) -> Array:
            queries = (nudged(windows, number) if self.restless and number % 32 == 0 else windows) * metric
            found = ends[library.nearest(queries) if barred is None else (library.scores(queries) + barred).argmin(-1)]
            return stay * windows[..., newest] + alpha * states[found] + beta * states[found + 1]

        return step


@dataclass(frozen=True)
class Setting:
    """The options of one fit. Without a `ridge`, λ is just large enough to make the solution unique.

    A `restless` fit departs from the formula where a long rollout would blow up or cycle.
    """

    delays: int
    exclusion: int
    convex: bool
    ridge: float | None
    standardize: bool
    restless: bool = False


def build_model(context: Context, delays: int, standardize: bool, values: int = _LIBRARY_VALUES) -> Dynabase:
    """A model without coefficients yet, whose library holds at most `values` numbers."""
    width = context.rows.shape[1]
    size = delays * width + context.inputs
    ends = evenly(context.transitions(delays), max(64, values // size))
    metric = np.ones(width)
    if not standardize:
        metric = np.r_[host(context.input_scaling.scale), host(context.scaling.scale)]
    arrays = {"weights": np.zeros((1, 2)), "rows": context.rows, "ends": ends, "metric": np.resize(metric, size)}
    return Dynabase(lags=delays, **{name: place(array, context.device) for name, array in arrays.items()})


def fit_coefficients(context: Context, model: Dynabase, setting: Setting, limit: int) -> tuple[Floats, int] | None:
    """(α, β) from up to `limit` transitions, and how many they were; None if no transition has a neighbour."""
    ends: Indices = host(model.ends).astype(np.intp)
    # Rows of different trajectories are never near in time.
    times = ends + (ends - context.before[ends]) * (len(context.rows) + setting.exclusion)
    first, last = (
        np.searchsorted(times, times - setting.exclusion),
        np.searchsorted(times, times + setting.exclusion, "right") - 1,
    )
    own = np.flatnonzero(last - first + 1 < len(ends))
    if not len(own):
        return None
    # A GPU has no tree, but can afford by brute force every search that a CPU's tree can.
    budget = _SEARCH_WORK * (1024 if context.device and len(model.metric) <= TREE_WIDTH else 1)
    own = evenly(own, min(limit, budget // model.library.work(2 * setting.exclusion + 1)))
    found = ends[model.library.nearest_apart(own, first[own], last[own])]
    rows = beside(np.stack([found, found + 1, ends[own] + 1, ends[own]]), model.rows)
    inputs, width = context.inputs, model.rows.shape[1]
    states = model.rows[:, inputs:][rows] * model.metric[inputs:width]
    table = (states[:3] - states[3]).reshape(3, -1)
    products = host(table @ table.T)
    ridge = 1e-12 * np.trace(products) + 1e-300 if setting.ridge is None else setting.ridge
    gram, moments = products[:2, :2] + ridge * np.eye(2), products[:2, 2]
    free = np.linalg.lstsq(gram, moments, rcond=1e-15)[0].astype(float)
    if setting.convex:
        return solve_convex(gram, moments, free), len(own)
    # Each step multiplies the offset from the neighbour by 1 − α − β.
    if setting.restless and abs(1 - free.sum()) > 1:
        free[0] = 1 - free[1] - 0.9 * np.sign(1 - free.sum())
    return free, len(own)


def solve_convex(gram: Floats, moments: Floats, free: Floats) -> Floats:
    """Minimise cᵀGc − 2cᵀm over α, β ≥ 0, α + β ≤ 1. Unless the `free` optimum is inside, the answer is on an edge."""
    if free.min() >= 0 and free.sum() <= 1:
        return free
    points: list[Floats] = []
    for corner, other in itertools.combinations(np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]), 2):
        edge = other - corner
        curvature = edge @ gram @ edge
        points.append(
            corner + edge * (np.clip(edge @ (moments - gram @ corner) / curvature, 0, 1) if curvature > 0 else 0)
        )
    return min(points, key=lambda point: point @ gram @ point - 2 * point @ moments)


def try_settings(backtest: Backtest, settings: list[Setting]) -> dict[Setting, Candidate]:
    """Back-test each usable setting, with coefficients from a sample of the transitions."""
    context, results = backtest.context, {}
    for (delays, standardize), group in itertools.groupby(settings, lambda one: (one.delays, one.standardize)):
        model = build_model(context, delays, standardize, _BACKTEST_VALUES)
        fits = {setting: fit_coefficients(context, model, setting, _TRIAL_TRANSITIONS) for setting in group}
        for setting, fit in fits.items():
            if fit is not None:
                results[setting] = _score(backtest, replace(model, restless=setting.restless), fit[0])
    return results


def fit_setting(backtest: Backtest, setting: Setting) -> tuple[Candidate, int]:
    """The model on the whole context, and the number of transitions that its coefficients come from."""
    context = backtest.context
    values = _LIBRARY_VALUES if setting.delays == 1 else _DELAY_VALUES
    model = build_model(context, setting.delays, setting.standardize, values)
    fit = fit_coefficients(context, model, setting, len(model.ends))
    if fit is None:
        remedy = "send a longer trajectory, or lower options.exclusion"
        raise InvalidInputError(
            "too_few_rows", f"no state has a neighbour over {setting.exclusion} steps away; {remedy}"
        )
    candidate = _score(backtest, build_model(context, setting.delays, setting.standardize, _BACKTEST_VALUES), fit[0])
    model = replace(model, weights=beside(fit[0][None], model.rows), restless=setting.restless)
    return replace(candidate, model=model), fit[1]


def _score(backtest: Backtest, model: Dynabase, coefficients: Floats) -> Candidate:
    """Folds differ in what they may retrieve. They share the coefficients, which are too few to overfit."""
    weights = np.tile(coefficients, (1, backtest.folds + 1, 1, 1))
    label = f"dynabase on {model.lags} lags, α {coefficients[0]:.3g}, β {coefficients[1]:.3g}"
    return backtest.score(replace(model, weights=weights, held_out=backtest.held_out(1)), [label])[0]

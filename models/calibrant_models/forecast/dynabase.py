"""DynaBase (after arXiv:2607.14937): step towards the nearest context state and its successor."""

import torch
from pydantic import Field

from calibrant_models.arrays import Array, namespace
from calibrant_models.forecast.contract import Forecast, Forecaster, ForecastQuery, ForecastSamples
from calibrant_models.method import Diagnostics, Fit, Options


class DynabaseOptions(Options):
    horizon: int = Field(32, ge=1)
    ridge: float = Field(1e-9, ge=0)
    exclusion: int = Field(5, ge=0)


class DynabaseDiagnostics(Diagnostics):
    alpha: float
    beta: float


class Dynabase(Forecaster, kind="dynabase"):
    states: Array
    alpha: float
    beta: float
    spread: Array

    def forecast(self, query: ForecastQuery) -> Forecast:
        xp = namespace(self.states)
        q = self.states[-1:] if query.history is None else query.history[:, -1]
        rows = []
        for _ in range(query.steps):
            index = ((q[:, None] - self.states[:-1]) ** 2).sum(-1).argmin(-1)
            q = q + self.alpha * (self.states[index] - q) + self.beta * (self.states[index + 1] - q)
            rows.append(q)
        outputs = xp.stack(rows, 1)
        if query.level is None:
            return Forecast(outputs)
        return Forecast(outputs, outputs - self.spread, outputs + self.spread)


def fit_dynabase(samples: ForecastSamples, options: DynabaseOptions) -> Fit[Forecaster]:
    states = samples.trajectories[-1]
    q, time = states[:-1], torch.arange(len(states) - 1, device=states.device)
    index = torch.cdist(q, q).masked_fill((time[:, None] - time).abs() <= options.exclusion, torch.inf).argmin(1)
    x = torch.stack([(q[index] - q).flatten(), (states[index + 1] - q).flatten()], 1)
    gram = x.T @ x + options.ridge * torch.eye(2).to(x)
    alpha, beta = torch.linalg.solve(gram, x.T @ (states[1:] - q).flatten()).tolist()
    diagnostics = DynabaseDiagnostics(chosen="dynabase", reason="It was asked for.", alpha=alpha, beta=beta)
    return Fit("dynabase", Dynabase(states=states, alpha=alpha, beta=beta, spread=states.std(0)), diagnostics)

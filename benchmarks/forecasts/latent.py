"""DynaBase in an encoder's latent space: the closed form against Adam and against fixed coefficients.

Each trajectory's first half is a context. Errors are on its second half, decoded, in standard deviations.
"""

import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.forecasts.fitting import geometric_mean
from benchmarks.forecasts.flows import FLOWS, simulate
from benchmarks.report import print_header, print_row
from calibrant_models.forecast import dynabase
from calibrant_models.forecast.context import Context, decode, encode
from calibrant_models.forecast.contract import ForecastSamples
from calibrant_models.forecast.dynamics import Starts
from calibrant_models.hosting import load_model
from calibrant_models.training import TrainingOptions, train_encoder

ROWS, LATENTS, STEPS, EXCLUSION = 512, 16, 32, 8
FREE = dynabase.Setting(delays=1, exclusion=EXCLUSION, convex=False, ridge=1e-9, standardize=True)
FIXED = {"fixed (0, 1): replay": (0.0, 1.0), "fixed (0.5, 0.5)": (0.5, 0.5)}


def run(count):
    for name in FLOWS:
        source = simulate(name, 32, ROWS, seed=1, settle=20)
        with tempfile.TemporaryDirectory() as scratch:
            train_encoder(Path(scratch, "encoder"), list(source), LATENTS, options=TrainingOptions(hidden=(64, 64)))
            codec = load_model(Path(scratch, "encoder"))
            results = defaultdict(list)
            for trajectory in simulate(name, count // len(FLOWS), ROWS, seed=2, settle=20):
                for method, figures in compare(trajectory, codec, source.std((0, 1))).items():
                    results[method].append(figures)
        title = f"{name}: {count // len(FLOWS)} trajectories of {ROWS} rows"
        print_header(title, "Coefficients", "α", "β", "CPU ms", "One-step RMSE", "32-step RMSE")
        for method, rows in results.items():
            print_row(method, *np.median(rows, 0)[:3], *geometric_mean(np.array(rows)[:, 3:], 0))


def compare(trajectory, codec, scale):
    """For each way to get them: α, β, the milliseconds that they took, and the two errors."""
    half = len(trajectory) // 2
    context = Context.prepare(ForecastSamples((torch.tensor(trajectory[:half]),), codec=codec), despike=False)
    fits = {"closed form": timed(closed_form, context, FREE)}
    fits["closed form, convex"] = timed(closed_form, context, replace(FREE, convex=True))
    fits["Adam, equal time"] = timed(adam, context.states, fits["closed form"][1], 100)
    fits["Adam, 100 steps"] = timed(adam, context.states, np.inf, 100)
    fits |= {name: (coefficients, 0.0) for name, coefficients in FIXED.items()}

    # One model whose leading axis holds every pair of coefficients.
    weights = np.array([[coefficients] for coefficients, _ in fits.values()])
    model, scaling = replace(dynabase.build_model(context, 1, True), weights=weights), context.scaling.to(None)
    latents = encode(trajectory, codec)
    errors = []
    for steps, stride in ((1, 1), (STEPS, STEPS)):
        origins = np.arange(half - 1, len(trajectory) - steps, stride)
        states = model.roll(Starts(scaling.apply(latents[origins, None]), np.empty((len(origins), steps, 0)), None))
        misses = (
            decode(scaling.restore(states, latents[:1]), codec) - trajectory[origins[:, None] + np.arange(1, steps + 1)]
        )
        errors.append(np.sqrt(np.square(misses / scale).mean((1, 2, 3))))
    return {name: (*fit[0], 1e3 * fit[1], *rest) for (name, fit), *rest in zip(fits.items(), *errors, strict=True)}


def timed(function, *arguments):
    """The result, and this thread's CPU seconds, which other load does not inflate as it does wall time."""
    started = time.thread_time()
    return function(*arguments), time.thread_time() - started


def closed_form(context, setting):
    model = dynabase.build_model(context, setting.delays, setting.standardize)
    return dynabase.fit_coefficients(context, model, setting, len(model.ends))[0]


def adam(states, seconds, most_steps):
    """Adam on the same loss from (0.5, 0.5), for `seconds` of steps. Its neighbour search is not counted against it."""
    q, row = states[:-1], torch.arange(len(states) - 1)
    nearest = torch.cdist(q, q).masked_fill((row[:, None] - row).abs() <= EXCLUSION, torch.inf).argmin(1)
    table, targets = torch.stack([q[nearest] - q, states[nearest + 1] - q], -1), states[1:] - q
    coefficients = torch.full((2,), 0.5, dtype=torch.float64, requires_grad=True)
    optimizer, deadline = torch.optim.Adam([coefficients], lr=0.1), time.thread_time() + seconds
    for _ in range(most_steps):
        optimizer.zero_grad()
        (table @ coefficients - targets).square().mean().backward()
        optimizer.step()
        if time.thread_time() > deadline:
            break
    return coefficients.tolist()

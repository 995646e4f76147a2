"""How long forecasts take to calibrate and to roll out, on one thread. Run it on an idle machine."""

from functools import partial

import numpy as np
import torch

from benchmarks.forecasts.fitting import calibrate
from benchmarks.forecasts.flows import simulate
from benchmarks.report import print_hardware, print_header, print_row
from benchmarks.timing import median_ms, use_service_threads
from calibrant_models.forecast import dynabase
from calibrant_models.forecast.context import Context
from calibrant_models.forecast.contract import ForecastQuery, ForecastSamples

STEPS = 10_000


def coefficients(context):
    setting = dynabase.Setting(delays=1, exclusion=8, convex=False, ridge=1e-6, standardize=True)
    return dynabase.fit_coefficients(context, dynabase.build_model(context, 1, True), setting, len(context.rows))


def main():
    use_service_threads(1)
    print_hardware()
    random, lorenz = np.random.default_rng(0), simulate("Lorenz-63", 1, 100_000)[0]
    noisy = lorenz + 0.01 * lorenz.std(0) * random.standard_normal(lorenz.shape)
    seasonal = np.sin(np.arange(2000)[:, None] * np.pi / 12) + 0.2 * random.standard_normal((2000, 3)).cumsum(0)
    short = Context.prepare(ForecastSamples((torch.tensor(lorenz[:512]),)), despike=False)

    print_header("Speed", "Method", "Context", "Calibrate (ms)", "One step (µs)")
    print_row("dynabase, α and β alone", "Lorenz-63, 512 × 3", median_ms(partial(coefficients, short), 0.5)[0], None)
    cases = [
        ("dynabase", "Lorenz-63", lorenz[:2000]),
        ("auto", "Lorenz-63", lorenz[:2000]),
        ("auto", "Lorenz-63, 1% noise", noisy[:2000]),
        ("auto", "Lorenz-63, one coordinate", lorenz[:2000, :1]),
        ("auto", "a season on a random walk", seasonal),
        ("auto", "Lorenz-63", lorenz),
        ("auto", "Lorenz-63, 1% noise", noisy),
    ]
    for method, name, context in cases:
        fit_ms, forecaster = median_ms(partial(calibrate, context, method), 1.0)
        roll_ms, _ = median_ms(partial(forecaster.forecast, ForecastQuery(STEPS)), 0.4)
        print_row(method, f"{name}, {len(context):,} × {context.shape[1]}", fit_ms, 1e3 * roll_ms / STEPS)


if __name__ == "__main__":
    main()

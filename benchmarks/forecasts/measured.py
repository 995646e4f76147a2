"""Measured series: mean absolute error over eight origins, scaled by the context's seasonal differences (MASE)."""

import numpy as np

from benchmarks.forecasts.data import measured
from benchmarks.forecasts.fitting import calibrate, geometric_mean
from benchmarks.forecasts.peers import PEERS
from benchmarks.report import print_header, print_row
from calibrant_models.forecast.contract import ForecastQuery


def run():
    print_header("MASE on measured series", "Series", "auto", "seasonal naive", *PEERS, "90% band")
    table = []
    for name, series, season, steps in measured():
        errors, covered = [], []
        for origin in np.linspace(0.6 * len(series), len(series) - steps, 8).astype(int):
            context, truth = series[max(0, origin - 2000) : origin], series[origin : origin + steps]
            ours = calibrate(context, horizon=steps).forecast(ForecastQuery(steps, level=0.9))
            naive = np.resize(context[-season:], truth.shape)
            forecasts = np.stack([ours.outputs[0], naive, *(peer(context, steps) for peer in PEERS.values())])
            errors.append(
                (np.abs(forecasts - truth) / np.abs(context[season:] - context[:-season]).mean(0)).mean((1, 2))
            )
            covered.append(np.mean((ours.lower <= truth) & (truth <= ours.upper)))
        table.append([*np.mean(errors, 0), np.mean(covered)])
        print_row(name, *table[-1][:-1], f"{table[-1][-1]:.0%}")
    table = np.array(table)
    print_row("Geometric mean", *geometric_mean(table[:, :-1], 0), f"{table[:, -1].mean():.0%}")

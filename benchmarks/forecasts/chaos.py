"""32-step forecasts of chaotic systems, clean and noisy; what damage costs; and whether long rollouts stay true."""

from collections import defaultdict

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import welch

from benchmarks.forecasts.data import systems
from benchmarks.forecasts.fitting import calibrate, geometric_mean
from benchmarks.forecasts.peers import PEERS
from benchmarks.report import print_header, print_row
from calibrant_models.forecast.contract import ForecastQuery

CONTEXT, STEPS, LONG = 2000, 32, 10_000
CONDITIONS = {"1% noise": 0.01, "5% noise": 0.05, "clean": 0.0, "one coordinate": 0.0}
ORIGINS = (CONTEXT, CONTEXT + 300)
NAMES = ("auto", "dynabase", *PEERS)


def run(count, images):
    trajectories = dict(systems(count, CONTEXT + LONG))
    print("\nSystems: " + ", ".join(trajectories) + ".")
    plot_errors(compare(trajectories), images / "forecast-chaos.png")
    damage(trajectories)
    long_rollouts(trajectories, images / "forecast-attractors.png")


def observe(truth, noise, seed):
    return truth + noise * np.random.default_rng(seed).standard_normal(truth.shape)


def compare(trajectories):
    """Print the table, and return squared errors by condition and forecaster, (cases, steps)."""
    print_header(
        "RMSE over 32 steps, in standard deviations", "Context", *NAMES, "Best peer ÷ auto", "Wins", "90% band"
    )
    squares = {condition: defaultdict(list) for condition in CONDITIONS}
    for condition, noise in CONDITIONS.items():
        covered = []
        for seed, truth in enumerate(trajectories.values()):
            truth = truth[:, :1] if condition == "one coordinate" else truth
            seen = observe(truth, noise, seed)
            for origin in ORIGINS:
                context, future = seen[origin - CONTEXT : origin], slice(origin, origin + STEPS)
                ours = calibrate(context).forecast(ForecastQuery(STEPS, level=0.9))
                covered.append(np.mean((ours.lower <= seen[future]) & (seen[future] <= ours.upper)))
                plain = calibrate(context, "dynabase").forecast(ForecastQuery(STEPS)).outputs[0]
                forecasts = ours.outputs[0], plain, *(peer(context, STEPS) for peer in PEERS.values())
                for name, forecast in zip(NAMES, forecasts, strict=True):
                    squares[condition][name].append(np.square(forecast - truth[future]).mean(1))
        errors = np.sqrt([np.mean(squares[condition][name], 1) for name in NAMES])
        means, wins = geometric_mean(errors, 1), np.sum(errors[0] < errors[2:].min(0))
        print_row(condition, *means, means[2:].min() / means[0], f"{wins} of {len(covered)}", f"{np.mean(covered):.0%}")
    return squares


def plot_errors(squares, path):
    figure, axes = plt.subplots(1, len(squares), figsize=(11, 3), layout="constrained")
    for axis, (condition, by_name) in zip(axes, squares.items(), strict=True):
        for name, values in by_name.items():
            errors = geometric_mean(np.sqrt(values) + 1e-12, 0)
            axis.semilogy(np.arange(1, STEPS + 1), errors, label=name, linewidth=2.5 if name == "auto" else 1.2)
        axis.set(title=condition, xlabel="step")
    axes[0].set_ylabel("error (standard deviations)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(NAMES), frameon=False)
    figure.savefig(path, dpi=90)


def damage(trajectories):
    print_header("Damage, on top of 1% noise", "Damage", "RMSE", "÷ undamaged", "Systems within 2×")
    errors = defaultdict(list)
    origins = CONTEXT + 50 * np.arange(20)
    for seed, truth in enumerate(trajectories.values()):
        random, seen = np.random.default_rng([seed, 1]), observe(truth, 0.01, seed)
        spiked, holed = seen[:CONTEXT].copy(), seen[:CONTEXT].copy()
        rows, shape = random.choice(CONTEXT, CONTEXT // 100, replace=False), (CONTEXT // 100, truth.shape[1])
        spiked[rows] += random.choice([-1, 1], shape) * random.uniform(3, 8, shape)
        holed[random.random(holed.shape) < 0.05] = np.nan
        history = np.stack([seen[origin - 500 : origin] for origin in origins[1:]])
        futures = np.stack([truth[origin : origin + STEPS] for origin in origins])
        for name, context in {"none": seen[:CONTEXT], "spikes in 1% of rows": spiked, "5% missing": holed}.items():
            forecaster = calibrate(context)
            outputs = np.concatenate(
                [forecaster.forecast(ForecastQuery(STEPS, rows)).outputs for rows in (None, history)]
            )
            errors[name].append(geometric_mean(np.sqrt(np.square(outputs - futures).mean((1, 2)))))
    for name, values in errors.items():
        ratios = np.divide(values, errors["none"])
        print_row(name, geometric_mean(values), geometric_mean(ratios), f"{np.sum(ratios <= 2)} of {len(ratios)}")


def state_divergence(truth, rollout):
    """KL(truth ‖ rollout) between histograms of the first three channels, 8 bins each."""
    edges = [np.r_[-np.inf, np.linspace(column.min(), column.max(), 9)[1:-1], np.inf] for column in truth.T[:3]]
    p, q = (np.histogramdd(rows[:, :3], edges)[0].ravel() + 0.01 for rows in (truth, rollout))
    return float(np.sum(p / p.sum() * np.log(p * q.sum() / (q * p.sum()))))


def spectral_distance(truth, rollout):
    """The Hellinger distance between power spectra, averaged over channels."""
    p, q = (welch(rows, nperseg=512, axis=0)[1] + 1e-30 for rows in (truth, rollout))
    return float(np.sqrt(1 - np.sqrt(p / p.sum(0) * q / q.sum(0)).sum(0).clip(max=1)).mean())


def is_cyclic(rollout):
    """Whether the last 1,000 rows repeat, to rounding, the rows some fixed number of steps before them."""
    tail, earlier = rollout[-1000:], rollout[:-1]
    ends = np.flatnonzero(np.abs(earlier - tail[-1]).max(1) < 1e-9) + 1
    return any(np.abs(rollout[end - len(tail) : end] - tail).max() < 1e-9 for end in ends[ends >= len(tail)])


def long_rollouts(trajectories, path):
    columns = "State KL", "Spectral Hellinger", "Blown up", "Collapsed", "Exact cycles"
    print_header("10,000 steps against the true continuation (medians)", "Forecast", *columns)
    figure, axes = plt.subplots(3, 6, figsize=(11, 5.5), layout="constrained", sharex="col", sharey="col")
    for row, (name, noise) in enumerate({"the context itself": None, "clean": 0.0, "5% noise": 0.05}.items()):
        scores = []
        for seed, truth in enumerate(trajectories.values()):
            rollout = context = observe(truth, noise or 0, seed)[:CONTEXT]
            if noise is not None:
                rollout = calibrate(context).forecast(ForecastQuery(LONG)).outputs[0]
            future, tail = truth[CONTEXT:], rollout[-2000:]
            faults = (
                np.abs(rollout).max() > 3 * np.abs(truth).max(),
                tail.std(0).mean() < 0.1,
                is_cyclic(rollout),
            )
            scores.append((state_divergence(future, rollout), spectral_distance(future, rollout), *faults))
            if seed < len(axes[0]):
                axes[row, seed].plot(*rollout[-3000:, [0, 2]].T, linewidth=0.3, color=f"C{row}")
                axes[row, seed].set(xticks=[], yticks=[], title="" if row else list(trajectories)[seed])
        axes[row, 0].set_ylabel(name)
        print_row(name, *np.median(scores, 0)[:2], *np.sum(scores, 0)[2:].astype(int))
    figure.savefig(path, dpi=70)

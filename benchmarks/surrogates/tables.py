"""The benchmark's tables and its plot, from {problem: [records]}."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import t

from benchmarks.report import figure, print_header, print_row
from benchmarks.surrogates.methods import METHODS

PLOTTED_COUNT = 32


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def with_interval(ratios):
    """The geometric mean of paired ratios, and its 95% Student-t interval."""
    logs = np.log(ratios)
    half = t.ppf(0.975, len(logs) - 1) * logs.std(ddof=1) / len(logs) ** 0.5
    mean, low, high = (figure(each) for each in np.exp(logs.mean() + np.array([0, -half, half])))
    return f"{mean} ({low} to {high})"


def print_tables(results):
    print_header("Errors", "Problem", "Rows", *METHODS, "Adam / auto", "zca / auto, outputs only", "Coverage")
    for name, records in results.items():
        for count in sorted({record["count"] for record in records}):
            chosen = [record for record in records if record["count"] == count]
            columns = {key: np.array([record[key] for record in chosen]) for key in chosen[0]}
            print_row(
                name,
                count,
                *(geometric_mean(columns[method]) for method in METHODS),
                with_interval(columns["Adam"] / columns["auto"]),
                with_interval(columns["zca"] / columns["auto, outputs only"]),
                f"{columns['coverage'].mean():.2f}",
            )


def plot(results, path):
    canvas = Figure(figsize=(11, 6.6), layout="constrained")
    for axes, (name, records) in zip(canvas.subplots(2, 3).flat, results.items(), strict=False):
        chosen = sorted((each for each in records if each["count"] == PLOTTED_COUNT), key=lambda each: each["mismatch"])
        for method, marker in zip(METHODS, "xv^+sDo", strict=True):
            points = [each["mismatch"] for each in chosen], [each[method] for each in chosen]
            axes.loglog(*points, marker=marker, markersize=4, linewidth=0.8, label=method)
        axes.set_title(name, fontsize=10)
        axes.xaxis.set_minor_formatter("")
    canvas.supxlabel("Moment mismatch (Gaussian 2-Wasserstein distance, standard deviations)", fontsize=10)
    canvas.supylabel(f"Test error after {PLOTTED_COUNT} rows (standard deviations)", fontsize=10)
    canvas.legend(*canvas.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(METHODS))
    canvas.savefig(path, dpi=85)

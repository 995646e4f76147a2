"""Accuracy and time of `calibrant train`, beside a linear fit and a plain MLP: python -m benchmarks.training

Errors are RMS on fresh cases, in standard deviations of each output. An output that barely varies counts as varying
a tenth as much as the median of its kind, so that a rare voltage dip does not decide the figure.
"""

import argparse
import time

import numpy as np
import torch

from calibrant.demo import Grid
from calibrant_models.training import Columns, TrainingOptions, fit_network

GRIDS = {"IEEE-30": ("case30", False), "IEEE-118": ("case118", False), "IEEE-118, generator limits": ("case118", True)}


def output_scales(grid, outputs):
    spread = np.where(np.ptp(outputs, axis=0) > 0, outputs.std(0), 0)
    kinds = np.array([name.split("_")[0] for name in grid.output_names])
    for kind in set(kinds):
        alike = spread[kinds == kind]
        spread[kinds == kind] = np.maximum(alike, np.median(alike[alike > 0]) / 10)
    return spread


def measure(title):
    case, limits = GRIDS[title]
    grid = Grid(case, reactive_limits=limits)
    source, fresh = grid.sample(4000), grid.sample(1000, seed=1)
    scales = output_scales(grid, source.outputs)

    def error(predicted):
        return f"{np.sqrt(np.mean(((predicted - fresh.outputs) / scales) ** 2)):.2g}"

    def trained(**options):
        start = time.process_time()
        fit = fit_network(Columns(source.inputs), Columns(source.outputs), TrainingOptions(**options))
        return error(fit.network(torch.tensor(fresh.inputs)).numpy()), fit.skip, f"{time.process_time() - start:.0f}"

    weight = np.linalg.lstsq(np.c_[source.inputs, np.ones(len(source.inputs))], source.outputs)[0]
    shape = f"{len(grid.input_names)} → {len(grid.output_names)}"
    return [title, shape, error(fresh.inputs @ weight[:-1] + weight[-1]), trained(skip="off")[0], *trained()]


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    print("| Grid | Columns | Linear fit | `--skip off` | Default | Its skip | Its CPU seconds |\n" + "|---" * 7 + "|")
    for title in GRIDS:
        print("|", " | ".join(measure(title)), "|", flush=True)

"""Train one network with each normalisation, on paired seeds, and print a Markdown table.

A seed fixes the initial weights and the batches. Each variant trains twice: for the task's number of steps, and for as
many steps as fit in the time that BatchNorm took.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from scipy import stats
from torch import nn

from benchmarks.whitening import probes, tasks
from calibrant_models import AnchoredWhitening
from calibrant_models.whitening import FidelityWarning, auxiliary_loss

BASELINE = "BatchNorm"


def anchored(**options):
    return lambda channels, images: AnchoredWhitening(channels, **options)


VARIANTS = {
    BASELINE: lambda channels, images: nn.BatchNorm2d(channels) if images else nn.BatchNorm1d(channels),
    "LayerNorm": lambda channels, images: nn.GroupNorm(1, channels) if images else nn.LayerNorm(channels),
    "ZCA, Q = I": anchored(rotation="fixed"),
    "Free Q": anchored(rotation="learned"),
    **{f"Floor {floor}": anchored(rotation="learned", min_fidelity=floor) for floor in (0.8, 0.9, 0.95)},
    "Solved, best floor": anchored(),
}


def batches(task, steps, seed):
    inputs, truth = task.train
    picks = torch.randint(len(inputs), (steps, task.batch), generator=torch.Generator().manual_seed(seed))
    return ((inputs[rows], truth[rows]) for rows in picks.to(inputs.device))


def clock(device):
    """On a CPU this is processor time, which other programs do not inflate."""
    if device.type == "cpu":
        return time.process_time()
    torch.accelerator.synchronize(device)
    return time.perf_counter()


def train(task, norm, steps, seed):
    """The trained network in evaluation mode, and the seconds that its steps took."""
    device = task.train[0].device
    torch.manual_seed(seed)
    network = task.network(norm).to(device)
    optimiser = torch.optim.AdamW(network.parameters(), lr=1e-2, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    started = clock(device)
    for inputs, truth in batches(task, steps, seed):
        optimiser.zero_grad()
        (task.loss(network(inputs), truth) + auxiliary_loss(network)).backward()
        optimiser.step()
        schedule.step()
    seconds = clock(device) - started
    return network.eval(), seconds


@torch.no_grad()
def evaluate(task, network):
    inputs, truth = task.test
    outputs = torch.cat([network(chunk) for chunk in inputs.split(1000)])
    return float(task.loss(outputs, truth)), float(task.score(outputs, truth))


def run_seed(task, steps, seed):
    """Each variant's measurements."""
    results = {}
    for name, norm in VARIANTS.items():
        network, seconds = train(task, norm, steps, seed)
        loss, score = evaluate(task, network)
        off_diagonal, fidelity = probes.channel_statistics(network, task.test[0][:1000])
        affordable = steps if name == BASELINE else max(5, round(steps * results[BASELINE]["seconds"] / seconds))
        timed = network if affordable == steps else train(task, norm, affordable, seed)[0]
        results[name] = {
            "seconds": seconds,
            "loss": loss,
            "timed_loss": evaluate(task, timed)[0],
            "score": score,
            "off_diagonal": off_diagonal,
            "noise": probes.gradient_noise(network, task, batches(task, 8, seed + 1)),
            "fidelity": fidelity,
            "held": probes.floors_held(network),
        }
    return results


def table_row(name, runs, steps):
    def column(key, variant=name):
        return np.array([run[variant][key] for run in runs])

    def paired(key):
        """The mean, then the paired difference from BatchNorm with its 95% t interval."""
        mean, differences = column(key).mean(), column(key) - column(key, BASELINE)
        digits = 2 if mean > 10 else 3
        if name == BASELINE:
            return f"{mean:.{digits}f}"
        reach = stats.t.ppf(0.975, len(runs) - 1) * stats.sem(differences)
        return f"{mean:.{digits}f} ({differences.mean():+.{digits}f} ± {reach:.{digits}f})"

    held = column("held")
    return [
        name,
        f"{1e3 * column('seconds').mean() / steps:.1f}",
        *map(paired, ("loss", "timed_loss", "score")),
        *(f"{column(key).mean():.3f}" for key in ("off_diagonal", "noise", "fidelity")),
        f"{held.sum()}/{held.size}" if held.size else "",
    ]


def benchmark(task, steps, seeds):
    for norm in VARIANTS.values():
        train(task, norm, 5, seed=0)  # Keeps one-off start-up costs out of the timings.
    runs = [run_seed(task, steps, seed) for seed in range(seeds)]
    header = ["Layer", "ms a step", "Loss, equal steps", "Loss, equal time", task.score_name]
    header += ["Off-diagonal", "Gradient noise", "Least fidelity", "Floors held"]
    print(f"\n{task.title}: {steps} steps of {task.batch} rows, {seeds} seeds\n")
    for row in [header, ["---"] * len(header), *(table_row(name, runs, steps) for name in VARIANTS)]:
        print(f"| {' | '.join(row)} |", flush=True)


def main(arguments=None):
    loaders = {"mnist": tasks.mnist, "power-flow": tasks.power_flow}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=loaders, help="default: both")
    parser.add_argument("--cifar10", type=Path, metavar="DIR", help="train on CIFAR-10's binary version instead")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--steps", type=int, help="default: the task's own")
    options = parser.parse_args(arguments)
    if options.cifar10:
        chosen = [tasks.cifar10(options.cifar10, options.device)]
    else:
        chosen = [load(options.device) for name, load in loaders.items() if options.task in (None, name)]
    # The table counts the floors that do not hold.
    with warnings.catch_warnings(action="ignore", category=FidelityWarning):
        for task in chosen:
            benchmark(task, options.steps or task.steps, options.seeds)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()

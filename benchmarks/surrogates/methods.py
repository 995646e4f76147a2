"""The methods compared. Each takes a problem, calibration rows and test rows, and returns test predictions."""

import copy
from functools import partial

import ot
import torch

from calibrant_models.surrogate import METHODS as CALIBRATIONS
from calibrant_models.surrogate.contract import SurrogateSamples

ADAM_STEPS, ADAM_BATCH, ADAM_CHECK = 300, 64, 20
# Which parameters, and the peak learning rate.
ADAM_RUNS = (("all", 5e-4), ("all", 5e-3), ("last", 1e-2), ("last", 1e-1))


def error(problem, predictions, outputs):
    return float(((predictions - outputs) / problem.unit).square().mean().sqrt())


@torch.no_grad()
def calibrate(problem, inputs, outputs, method="auto", paired=True):
    given = (inputs, problem.model(inputs)) if paired else ()
    method = CALIBRATIONS[method]
    return method.fit(SurrogateSamples(problem.source, outputs, *given), method.options()).calibration


@torch.no_grad()
def frozen(problem, inputs, outputs, test):
    return problem.model(test[0])


def calibrated(problem, inputs, outputs, test, **how):
    return calibrate(problem, inputs, outputs, **how).apply(test[0], frozen(problem, inputs, outputs, test))[0]


def gaussian_map(problem, inputs, outputs, test):
    """POT's Bures-Wasserstein map, in source standard deviations and with the ε that `zca` uses."""
    source = problem.source
    target = ((outputs - source.mean) / source.scale).numpy()
    ridge = 1e-3 * torch.eye(len(source.mean), dtype=torch.float64)
    covariances = (source.correlation() + ridge).numpy(), (torch.tensor(target).T.cov() + ridge).numpy()
    matrix, offset = ot.gaussian.bures_wasserstein_mapping(0 * target[0], target.mean(0), *covariances)
    standard = (frozen(problem, inputs, outputs, test) - source.mean) / source.scale
    return source.mean + source.scale * (standard @ torch.tensor(matrix) + torch.tensor(offset))


def adam(problem, inputs, outputs, test):
    """Fine-tuning, with the layers, the learning rate and the stopping step all picked on the test rows."""
    runs = (fine_tune(problem, inputs, outputs, test, *run) for run in ADAM_RUNS)
    return min(runs, key=lambda predictions: error(problem, predictions, test[1]))


def fine_tune(problem, inputs, outputs, test, layers, rate):
    """One run from the source weights. It gets the mean residual for free, so that it need not descend to it."""
    model, best = copy.deepcopy(problem.model), frozen(problem, inputs, outputs, test)
    offset = (outputs - frozen(problem, inputs, outputs, (inputs,))).mean(0)
    parameters = list(model.parameters()) if layers == "all" else model.last_layer()
    model.requires_grad_(False)
    optimizer = torch.optim.Adam([parameter.requires_grad_() for parameter in parameters], fused=True)
    generator = torch.Generator().manual_seed(0)
    for step in range(ADAM_STEPS + 1):
        if step % ADAM_CHECK == 0:
            with torch.no_grad():
                best = min(best, model(test[0]) + offset, key=lambda each: error(problem, each, test[1]))
        optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 10, 1) * (1 - step / ADAM_STEPS)
        rows = torch.randperm(len(inputs), generator=generator)[:ADAM_BATCH]
        ((model(inputs[rows]) + offset - outputs[rows]) / problem.unit).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return best


METHODS = {
    "frozen": frozen,
    "diagonal": partial(calibrated, method="diagonal", paired=False),
    "zca": partial(calibrated, method="zca", paired=False),
    "POT": gaussian_map,
    "auto, outputs only": partial(calibrated, paired=False),
    "Adam": adam,
    "auto": calibrated,
}

"""Small systems with known answers, for testing surrogate calibration without a service."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from calibrant.demo import Grid
from calibrant_models.parts import pack, unpack
from calibrant_models.surrogate import METHODS
from calibrant_models.surrogate.contract import SurrogateSamples
from calibrant_models.surrogate.source import SourceMoments


def tensor(array):
    return None if array is None else torch.tensor(np.asarray(array), dtype=torch.float64)


def rms(array):
    return float(np.sqrt(np.mean(np.square(array))))


class Hosted:
    """`model` (a function of inputs) with the moments of its source data."""

    def __init__(self, model, inputs, outputs=None):
        self.model = model
        self.inputs, self.outputs = inputs, model(inputs) if outputs is None else outputs
        self.source = SourceMoments.measure(tensor(inputs), tensor(self.outputs), tensor(model(inputs)))
        self.scale = self.source.scale.numpy()

    def calibrate(self, outputs, inputs=None, method="auto", reference=None, device="cpu", **options):
        tables = [outputs]
        for rows in (inputs, reference):
            tables += [rows, None if rows is None else self.model(rows)]
        tensors = [None if table is None else tensor(table).to(device) for table in tables]
        samples = SurrogateSamples(self.source.to(torch.device(device)), *tensors)
        fit = METHODS[method].fit(samples, METHODS[method].options(**options))
        return Calibrated(self, fit, unpack(*pack(fit.calibration)))


@dataclass
class Calibrated:
    """A fit, served as the service does: on NumPy arrays, after a trip through the stored form."""

    hosted: Hosted
    fit: object
    correction: object

    @property
    def diagnostics(self):
        return self.fit.diagnostics

    @property
    def warnings(self):
        return {notice.code: notice.message for notice in self.fit.warnings}

    def __call__(self, inputs):
        return self.correction.apply(inputs, self.hosted.model(inputs))[0]

    def error(self, inputs, outputs):
        return rms((self(inputs) - outputs) / self.hosted.scale)

    def flagged(self, inputs):
        rows = self.correction.apply(inputs, self.hosted.model(inputs))[1]
        return 0.0 if rows is None else len(rows) / len(inputs)

    def bounds(self, inputs, level=0.9, joint=False):
        return self.correction.bounds(inputs, self.hosted.model(inputs), self(inputs), level, joint)

    def covers(self, inputs, outputs, level=0.9, joint=False):
        lower, upper, _ = self.bounds(inputs, level, joint)
        return (lower <= outputs) & (outputs <= upper)


def linear_system(inputs=6, outputs=4, noise=0.0, rows=1000, seed=0):
    """An exact model of y = xW + b on standard normal inputs, whose source outputs carry `noise`."""
    random = np.random.default_rng(seed)
    weights, bias = random.normal(size=(inputs, outputs)) / inputs**0.5, random.normal(size=outputs)
    x = random.normal(size=(rows, inputs))
    return Hosted(lambda x: x @ weights + bias, x, x @ weights + bias + noise * random.normal(size=(rows, outputs)))


@cache
def grid_system():
    """IEEE-30, modelled by least squares on the inputs and their squares."""
    cases = Grid("case30").sample(1000, seed=0)
    mean, spread = cases.inputs.mean(0), cases.inputs.std(0)

    def features(inputs):
        standard = (inputs - mean) / spread
        return np.c_[np.ones(len(inputs)), standard, standard**2]

    weights = np.linalg.lstsq(features(cases.inputs), cases.outputs - cases.outputs[0])[0]
    return Hosted(lambda inputs: features(inputs) @ weights + cases.outputs[0], cases.inputs, cases.outputs)


@cache
def grid_cases(opened=(), count=200, seed=1, load=(0.8, 1.2)):
    return Grid("case30", opened=opened).sample(count, seed=seed, load=load)


def flow_column(line):
    return 60 + line

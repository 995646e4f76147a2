"""Data of any size for the benchmarks that time the service. It is shifted enough that every fit has work to do."""

import numpy as np

from calibrant.demo import lorenz63
from support.models import write_surrogate

INPUTS, HIDDEN = 60, (256, 256, 256)
# Chaos leaves later steps no better than a guess, and lets rounding grow in them.
TRUSTED_STEPS = 10


def write_model(folder, outputs):
    """An MLP 60-256-256-256-`outputs`."""
    return write_surrogate(folder, INPUTS, outputs, hidden=HIDDEN, skip=False, rows=1024)


def shifted_outputs(model, inputs, domain=0):
    """What a domain answers: the model's outputs with new gains and offsets, a smooth term of rank 4 and noise."""
    rng = np.random.default_rng([2, domain])
    outputs, spread = model(inputs), model.outputs.std(0)
    width = outputs.shape[1]
    smooth = np.tanh(inputs @ rng.normal(size=(INPUTS, 4)) / 16) @ rng.normal(size=(4, width)) / 4
    offsets, gains = rng.normal(size=width), rng.uniform(-0.3, 0.3, width)
    change = offsets + smooth + rng.normal(size=outputs.shape) / 100
    return outputs + gains * (outputs - model.outputs.mean(0)) + spread * change


def chaotic_states(steps, channels):
    """Lorenz-63, seen through `channels` smooth sensors."""
    states = lorenz63(steps)
    sensors = np.random.default_rng(3).normal(size=(3, channels))
    return np.tanh((states - states.mean(0)) / states.std(0) @ sensors / 3)


def correlated_rows(count, channels):
    """A few common factors, and noise whose size differs by channel."""
    rng = np.random.default_rng(4)
    factors = max(1, channels // 8)
    common = rng.normal(size=(count, factors)) @ rng.normal(size=(factors, channels))
    return common + rng.normal(size=(count, channels)) * np.exp(rng.normal(size=channels))

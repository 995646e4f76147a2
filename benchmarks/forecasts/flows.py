"""Lorenz-63 and Van der Pol trajectories, which need no package."""

import numpy as np


def lorenz(state):
    x, y, z = state
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def van_der_pol(state):
    x, y = state
    return np.array([y, 2 * (1 - x * x) * y - x])


# The flow, its channels, and a time step that gives about 30 rows a period.
FLOWS = {"Lorenz-63": (lorenz, 3, 0.025), "Van der Pol": (van_der_pol, 2, 0.25)}


def simulate(name, count, steps, seed=0, settle=200):
    """(count, steps, channels) from random starts, by Runge-Kutta steps of half a row."""
    flow, channels, interval = FLOWS[name]
    state, h, rows = np.random.default_rng(seed).normal(size=(channels, count)), interval / 2, []
    for _ in range(2 * (settle + steps)):
        a = flow(state)
        b = flow(state + h / 2 * a)
        c = flow(state + h / 2 * b)
        state = state + h / 6 * (a + 2 * b + 2 * c + flow(state + h * c))
        rows.append(state)
    return np.array(rows[2 * settle :: 2]).transpose(2, 0, 1)

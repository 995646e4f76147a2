"""The Lorenz-63 system, with σ = 10, ρ = 28 and β = 8/3."""

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import odeint

_SETTLING_TIME = 20.0


def lorenz63(steps: int, *, dt: float = 0.03, seed: int = 0) -> NDArray[np.float64]:
    """(steps, 3) states on the attractor, `dt` apart, from a start that `seed` picks."""
    start = np.random.default_rng(seed).normal([0.0, 0.0, 25.0], 5.0)
    times = np.r_[0.0, _SETTLING_TIME + dt * np.arange(steps)]
    states: NDArray[np.float64] = odeint(_velocity, start, times, rtol=1e-10, atol=1e-10, mxstep=100_000)
    return states[1:]


def _velocity(state: NDArray[np.float64], _time: float) -> tuple[float, float, float]:
    x, y, z = state.tolist()
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

"""Chaotic systems integrated from the equations in dysts (Gilpin, 2021), and public-domain series from statsmodels."""

import numpy as np
from dysts import flows
from scipy.integrate import odeint
from statsmodels.datasets import co2, elec_equip, elnino, macrodata, nile, sunspots

# Every autonomous, bounded flow in dysts up to this size is eligible; `systems` takes them at even spacing.
MOST_CHANNELS = 4


def systems(count, steps):
    """Name and standardised (steps, channels) trajectory, at 30 rows a period."""
    eligible = [system for system in map(_plain_flow, sorted(vars(flows))) if system]
    for index in np.linspace(0, len(eligible) - 1, count).round().astype(int):
        system = eligible[index]
        times = np.arange(steps) * system.period / 30
        rows = odeint(system.rhs, system.ic, times, rtol=1e-10, atol=1e-10, mxstep=10**5)
        yield type(system).__name__, (rows - rows.mean(0)) / rows.std(0)


def _plain_flow(name):
    kind = getattr(flows, name)
    if not isinstance(kind, type) or kind.__bases__ != (flows.DynSys,):
        return None
    system = kind()
    plain = not system.unbounded_indices and not getattr(system, "nonautonomous", False)
    return system if plain and len(system.ic) <= MOST_CHANNELS else None


def measured():
    """Name, (steps, channels) values, season and horizon."""
    sea = elnino.load_pandas().data.drop(columns="YEAR").to_numpy().ravel()
    economy = macrodata.load_pandas().data[["realgdp", "realinv", "cpi", "unemp", "tbilrate"]]
    series = [
        ("Mauna Loa CO₂, weekly", co2.load_pandas().data.interpolate(), 52, 32),
        ("El Niño sea temperature, monthly", sea, 12, 12),
        ("Electrical equipment turnover, monthly", elec_equip.load().data, 12, 12),
        ("Sunspots, yearly", sunspots.load_pandas().data["SUNACTIVITY"], 1, 11),
        ("Nile flow, yearly", nile.load_pandas().data["volume"], 1, 6),
        ("US economy, 5 quarterly series", economy, 4, 8),
    ]
    return [(name, np.asarray(values, float).reshape(len(values), -1), *rest) for name, values, *rest in series]

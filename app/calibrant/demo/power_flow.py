"""AC power flow on PYPOWER's test cases, solved for many load patterns at once.

The network data, admittances and Jacobian are PYPOWER's. Its own solver takes one pattern at a time; here all patterns
share one Jacobian (the chord method), which reaches the same solutions about a hundred times sooner.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pypower.bustypes import bustypes
from pypower.dSbus_dV import dSbus_dV
from pypower.idx_brch import BR_STATUS, F_BUS, T_BUS
from pypower.idx_bus import BUS_I, PD, QD, VA, VM
from pypower.idx_gen import GEN_BUS, PG, QMAX, QMIN, VG
from pypower.makeYbus import makeYbus
from scipy.sparse.csgraph import connected_components

Floats = NDArray[np.float64]
Phasors = NDArray[np.complex128]

_TOLERANCE = 1e-10  # largest power mismatch, per unit
_DIVERGED = 1e6
_NO_SOLUTION = "the power flow did not converge: narrow the load range or open other lines"
_JACOBIANS = 8
_STEPS_PER_JACOBIAN = 12


@dataclass(frozen=True)
class Cases:
    """Solved cases, one a row, in the columns that their grid names."""

    inputs: Floats
    outputs: Floats


class Grid:
    """A PYPOWER case, such as "case30" or "case118", with the `opened` lines (counted from 0) out of service.

    Inputs are each load's MW and MVAr and the MW of each running generator but the slack. Outputs are each bus's
    voltage (per unit) and angle (degrees), then the MW entering each line. With `reactive_limits`, a generator that
    passes its limit is held there and stops regulating. Raises ValueError if the grid is split or has no solution.
    """

    def __init__(self, case: str = "case30", *, opened: Sequence[int] = (), reactive_limits: bool = False) -> None:
        data = getattr(import_module(f"pypower.{case}"), case)()
        bus, generator, branch = (data[table].astype(float) for table in ("bus", "gen", "branch"))
        labels = bus[:, BUS_I].astype(int)
        bus[:, BUS_I] = np.arange(len(bus))
        generator[:, GEN_BUS] = np.searchsorted(labels, generator[:, GEN_BUS])
        branch[:, [F_BUS, T_BUS]] = np.searchsorted(labels, branch[:, [F_BUS, T_BUS]])
        branch[list(opened), BR_STATUS] = 0

        self.lines: NDArray[np.int64] = branch[:, [F_BUS, T_BUS]].astype(int)
        self._base = data["baseMVA"]
        self._admittance, self._line_admittance, _ = makeYbus(self._base, bus, branch)
        if connected_components(abs(self._admittance) > 0)[0] > 1:
            raise ValueError(f"opening lines {list(opened)} splits {case} into islands")
        _, regulated, unregulated = bustypes(bus, generator)
        self._free, self._regulated = np.r_[regulated, unregulated], regulated

        sites = generator[:, GEN_BUS].astype(int)
        generation, lowest, highest = (np.bincount(sites, generator[:, c], len(bus)) for c in (PG, QMIN, QMAX))
        self._limits = (lowest[regulated] / self._base, highest[regulated] / self._base) if reactive_limits else None
        magnitudes = bus[:, VM].copy()
        magnitudes[sites] = generator[:, VG]
        self._start = magnitudes * np.exp(1j * np.radians(bus[:, VA]))

        self._sites = np.flatnonzero(bus[:, PD]), np.flatnonzero(bus[:, QD]), regulated[generation[regulated] != 0]
        self._nominal = np.r_[bus[self._sites[0], PD], bus[self._sites[1], QD], generation[self._sites[2]]]
        self.input_names = tuple(
            f"{quantity}_bus{label}"
            for quantity, buses in zip(("load_mw", "load_mvar", "generation_mw"), self._sites, strict=True)
            for label in labels[buses]
        )
        self.output_names = (
            *(f"{quantity}_bus{label}" for quantity in ("voltage_pu", "angle_deg") for label in labels),
            *(f"flow_mw_line{line}" for line in range(len(branch))),
        )

    def sample(self, count: int, *, load: tuple[float, float] = (0.8, 1.2), seed: int = 0) -> Cases:
        """Solve `count` cases in which each input is its nominal value times its own uniform draw from `load`."""
        inputs = self._nominal * np.random.default_rng(seed).uniform(*load, (count, len(self._nominal)))
        return Cases(inputs, self.solve(inputs))

    def solve(self, inputs: Floats) -> Floats:
        """The outputs (n, d) for inputs (n, p)."""
        active, reactive, generation = np.split(inputs / self._base, np.cumsum([len(s) for s in self._sites[:2]]), 1)
        power = np.zeros((len(inputs), len(self._start)), complex)
        power[:, self._sites[0]] -= active
        power[:, self._sites[1]] -= 1j * reactive
        power[:, self._sites[2]] += generation

        regulating = np.ones((1, len(self._regulated)), bool)
        voltage = self._balance(np.tile(self._start, (len(inputs), 1)), power, regulating)
        while self._limits is not None:
            supplied = self._mismatch(voltage, power).imag[:, self._regulated]
            allowed = np.clip(supplied, *self._limits)
            past = regulating & (supplied != allowed)
            if not past.any():
                break
            power[:, self._regulated] += 1j * allowed * past
            regulating = regulating & ~past
            voltage = self._balance(voltage, power, regulating)

        flows = voltage[:, self.lines[:, 0]] * np.conj(voltage @ self._line_admittance.T)
        # A line to a bus that draws nothing carries nothing, whatever the tolerance leaves on it.
        flows[abs(flows.real) < 10 * _TOLERANCE] = 0
        # Twelve decimals are finer than the solution, and make a regulated voltage exactly constant.
        return np.hstack([abs(voltage), np.angle(voltage, deg=True), flows.real * self._base]).round(12)

    def _mismatch(self, voltage: Phasors, power: Phasors) -> Any:
        return voltage * np.conj(voltage @ self._admittance.T) - power

    def _balance(self, voltage: Phasors, power: Phasors, regulating: NDArray[np.bool_]) -> Phasors:
        """Voltages (n, buses) that draw `power`, keeping the magnitude at each `regulating` generator."""
        free = self._free
        held = slice(len(free), len(free) + len(self._regulated))
        for _ in range(_JACOBIANS):
            by_magnitude, by_angle = dSbus_dV(self._admittance, voltage.mean(axis=0))
            jacobian = np.hstack([part.toarray()[np.ix_(free, free)] for part in (by_angle, by_magnitude)])
            response = np.linalg.inv(np.vstack([jacobian.real, jacobian.imag])).T
            # A regulating generator supplies whatever reactive power cancels the step in its own magnitude.
            both = regulating[:, :, None] & regulating[:, None, :]
            supply = np.linalg.inv(np.where(both, response[held, held], np.eye(len(self._regulated)))) * both
            for _ in range(_STEPS_PER_JACOBIAN):
                mismatch = self._mismatch(voltage, power)[:, free]
                excess = np.c_[mismatch.real, mismatch.imag]
                excess[:, held] *= ~regulating
                if (worst := abs(excess).max()) < _TOLERANCE:
                    return voltage
                if not worst < _DIVERGED:
                    raise ValueError(_NO_SOLUTION)
                step = excess @ response
                step -= (step[:, None, held] @ supply)[:, 0] @ response[held]
                angle, magnitude = np.split(step, 2, axis=1)
                voltage[:, free] *= (1 - magnitude / abs(voltage[:, free])) * np.exp(-1j * angle)
        raise ValueError(_NO_SOLUTION)

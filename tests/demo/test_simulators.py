from importlib import import_module

import numpy as np
import pytest
from pypower.api import ppoption, runpf
from pypower.idx_brch import BR_STATUS, PF
from pypower.idx_bus import BUS_I, BUS_TYPE, PD, PQ, PV, QD, VA, VM
from pypower.idx_gen import GEN_BUS, PG, QG, QMAX, QMIN

from calibrant.demo import Grid, lorenz63


def solve_with_pypower(case, opened, inputs, reactive_limits):
    """PYPOWER's own Newton solver on named inputs, run again whenever generators pass their reactive limits."""
    data = getattr(import_module(f"pypower.{case}"), case)()
    bus, generator, branch = (
        data.update({key: data[key].astype(float)}) or data[key] for key in ("bus", "gen", "branch")
    )
    branch[opened, BR_STATUS] = 0
    for name, value in inputs.items():
        quantity, label = name.split("_bus")
        if quantity == "generation_mw":
            here = generator[:, GEN_BUS] == int(label)
            generator[here, PG] = value / here.sum()
        else:
            bus[bus[:, BUS_I] == int(label), PD if quantity == "load_mw" else QD] = value
    while True:
        result, converged = runpf(data, ppoption(VERBOSE=0, OUT_ALL=0, PF_TOL=1e-11))
        assert converged
        allowed = np.clip(result["gen"][:, QG], generator[:, QMIN], generator[:, QMAX])
        past = (allowed != result["gen"][:, QG]) & np.isin(generator[:, GEN_BUS], bus[bus[:, BUS_TYPE] == PV, BUS_I])
        if not (reactive_limits and past.any()):
            return np.r_[result["bus"][:, VM], result["bus"][:, VA], result["branch"][:, PF]]
        generator[past, QG] = allowed[past]
        bus[np.isin(bus[:, BUS_I], generator[past, GEN_BUS]), BUS_TYPE] = PQ


@pytest.mark.parametrize(
    ("case", "opened", "limits"),
    [
        ("case30", [], False),
        ("case30", [6, 35], False),
        ("case24_ieee_rts", [3], False),
        ("case118", [93], True),
        ("case300", [], False),
    ],
)
def test_solutions_are_pypowers(case, opened, limits):
    grid = Grid(case, opened=opened, reactive_limits=limits)
    cases = grid.sample(3, load=(0.99, 1.01) if case == "case300" else (0.8, 1.2))
    for inputs, outputs in zip(cases.inputs, cases.outputs, strict=True):
        expected = solve_with_pypower(case, opened, dict(zip(grid.input_names, inputs, strict=True)), limits)
        np.testing.assert_allclose(outputs, expected, atol=1e-6)
    assert all((cases.outputs[:, grid.output_names.index(f"flow_mw_line{line}")] == 0).all() for line in opened)


def test_a_split_or_overloaded_grid_is_refused():
    with pytest.raises(ValueError, match="islands"):
        Grid("case30", opened=[12])
    with pytest.raises(ValueError, match="did not converge"):
        Grid("case30").sample(2, load=(20, 21))


def test_lorenz_states_obey_its_equations():
    states = lorenz63(500, dt=1e-4)
    x, y, z = states[1:-1].T
    velocity = np.c_[10 * (y - x), x * (28 - z) - y, x * y - 8 * z / 3]
    np.testing.assert_allclose((states[2:] - states[:-2]) / 2e-4, velocity, atol=1e-2)

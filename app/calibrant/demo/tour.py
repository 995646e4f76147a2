"""The whole job, unattended: train, serve, calibrate and predict, on a power grid and on a chaotic system."""

import json
import shlex
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from calibrant.cli.installing import training_progress
from calibrant.cli.terminal import print_table
from calibrant.client import CalibrantWarning, Client
from calibrant.demo.lorenz import lorenz63
from calibrant.demo.power_flow import Floats, Grid
from calibrant.demo.service import scratch_service
from calibrant_models.hosting import MANIFEST
from calibrant_models.training import Columns, TrainingOptions, train_encoder, train_surrogate

GRID, ENCODER, OUTAGE = "ieee30", "lorenz63", "line-6-out"
_OPENED_LINE = 6
_SOURCE_CASES, _SOLVED_CASES, _FRESH_CASES = 4000, 32, 500
_CONTEXT, _HORIZON, _STARTS, _NOISE = 2000, 32, 20, 0.01
_QUANTITIES = {"voltage_pu": "Voltage (p.u.)", "angle_deg": "Angle (degrees)", "flow_mw": "Line flow (MW)"}


def prepare_models(models: Path) -> None:
    """Build the demo's models in `models`. One that is there is kept, so that its calibrations stay valid."""
    models.mkdir(parents=True, exist_ok=True)
    if not (models / GRID / MANIFEST).exists():
        print(f"Solving {_SOURCE_CASES:,} AC power flows on the IEEE 30-bus grid, and training {GRID!r} on them")
        grid = Grid("case30")
        cases = grid.sample(_SOURCE_CASES)
        inputs, outputs = Columns(cases.inputs, grid.input_names), Columns(cases.outputs, grid.output_names)
        with training_progress(GRID) as progress:
            train_surrogate(models / GRID, inputs, outputs, TrainingOptions(steps=2000), progress=progress)
    if not (models / ENCODER / MANIFEST).exists():
        print(f"Training the encoder {ENCODER!r} on the Lorenz-63 system")
        with training_progress(ENCODER) as progress:
            options = TrainingOptions(steps=1000)
            train_encoder(models / ENCODER, [lorenz63(_CONTEXT)], 16, ("x", "y", "z"), options, progress=progress)


def run_tour(folder: Path, models: Path) -> None:
    """Print what calibration gains, then leave in `folder` what a user needs to repeat it by hand."""
    folder.mkdir(parents=True, exist_ok=True)
    print("Starting the service on a scratch store")
    # The tables compare methods, among them ones whose warnings are beside the point here.
    with scratch_service(models) as client, warnings.catch_warnings(action="ignore", category=CalibrantWarning):
        bodies = _open_a_line(client)
        _forecast_chaos(client)
    for route, body in bodies.items():
        (folder / f"{route}.json").write_text(json.dumps(body, default=np.ndarray.tolist))
    _print_next_steps(folder, models, list(bodies))


def _open_a_line(client: Client) -> dict[str, dict[str, Any]]:
    """Returns the JSON body, by route, that repeats the default calibration and one prediction."""
    grid = Grid("case30", opened=[_OPENED_LINE])
    solved, fresh = grid.sample(_SOLVED_CASES, seed=1), grid.sample(_FRESH_CASES, seed=2)
    client.calibrate(GRID, "zca", outputs=solved.outputs, method="zca")
    client.calibrate(GRID, OUTAGE, inputs=solved.inputs, outputs=solved.outputs)

    quantities = [[name.startswith(prefix) for name in grid.output_names] for prefix in _QUANTITIES]
    rows = []
    for title, domain in (("Source model", None), ("ZCA, from outputs alone", "zca"), ("Default", OUTAGE)):
        misses = client.predict(GRID, domain, fresh.inputs).outputs - fresh.outputs
        rows.append([title, *(_rms(misses[:, columns]) for columns in quantities)])
    first, second = grid.lines[_OPENED_LINE] + 1
    print(
        f"\nLine {_OPENED_LINE}, from bus {first} to bus {second}, opens. We calibrate on {_SOLVED_CASES} solved cases."
    )
    print(f"RMS error on {_FRESH_CASES} fresh cases:\n")
    print_table(["", *_QUANTITIES.values()], rows)

    target = {"model": GRID, "domain": OUTAGE}
    return {
        "calibrate": {**target, "inputs": solved.inputs, "outputs": solved.outputs},
        "predict": {**target, "inputs": fresh.inputs[:1]},
    }


def _forecast_chaos(client: Client) -> None:
    truth = lorenz63(_CONTEXT + (_STARTS + 1) * _HORIZON, seed=1)
    seen = truth + _NOISE * truth.std(0) * np.random.default_rng(0).standard_normal(truth.shape)
    starts = _CONTEXT + _HORIZON * np.arange(1, _STARTS + 1)
    histories = seen[starts[:, None] + np.arange(-2 * _HORIZON, 0)]
    futures = truth[starts[:, None] + np.arange(_HORIZON)]

    rows: list[list[object]] = [["Last state repeated", _rms(histories[:, -1:] - futures)]]
    for title, model, method in (
        ("DynaBase", "forecast", "dynabase"),
        ("DynaBase on 16 latents", ENCODER, "dynabase"),
        ("Default", "forecast", "auto"),
    ):
        client.calibrate(model, method, trajectory=seen[:_CONTEXT], method=method)
        rows.append([title, _rms(client.predict(model, method, steps=_HORIZON, history=histories).outputs - futures)])
    print(f"\nWe calibrate a forecast on {_CONTEXT:,} steps of Lorenz-63, measured with {_NOISE:.0%} noise.")
    print(f"RMS error over the {_HORIZON} steps after each of {_STARTS} later starts:\n")
    print_table(["", "Error"], rows)


def _print_next_steps(folder: Path, models: Path, routes: list[str]) -> None:
    serve = [*_command(), "serve", "--models", str(models), "--store", f"sqlite:///{folder / 'calibrations.db'}"]
    print(f"\nTo serve these models:\n\n  {shlex.join(serve)}\n\nThen, in another terminal:\n")
    for route in routes:
        body = f"@{folder / route}.json"
        print(
            " ",
            shlex.join(["curl", f"http://127.0.0.1:8000/{route}", "-H", "Content-Type: application/json", "-d", body]),
        )


def _command() -> list[str]:
    """How to run this installation from the user's shell, where its environment may not be active."""
    found = shutil.which("calibrant")
    beside_python = shutil.which("calibrant", path=Path(sys.executable).parent)
    if beside_python is None:
        return [sys.executable, "-m", "calibrant"]
    return ["calibrant"] if found and Path(found).samefile(beside_python) else [beside_python]


def _rms(misses: Floats) -> float:
    return float(np.sqrt(np.mean(misses**2)))

"""Adapt a power-flow surrogate to a line outage from 32 solved cases.

Run it with `python examples/grid_outage.py`. It needs no server, and keeps nothing.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from calibrant import Client
from calibrant.demo import Grid
from calibrant_models.training import Columns, TrainingOptions, train_surrogate

intact, outage = Grid("case30"), Grid("case30", opened=[6])


def solved_cases(count, seed):
    """Inputs and outputs of the grid without line 6, as the frames that a power-flow tool would export."""
    cases = outage.sample(count, seed=seed)
    return pl.DataFrame(cases.inputs, outage.input_names), pl.DataFrame(cases.outputs, outage.output_names)


with TemporaryDirectory() as scratch:
    models = Path(scratch, "models")

    # Train once, on the intact grid. `calibrant train` does this from files.
    source = intact.sample(2000, seed=0)
    inputs, outputs = Columns(source.inputs, intact.input_names), Columns(source.outputs, intact.output_names)
    train_surrogate(models / "grid", inputs, outputs, TrainingOptions(steps=300))

    # With a running service, this is Client("http://HOST:8000").
    with Client.in_process(models, f"sqlite:///{scratch}/calibrations.db") as client:
        inputs, outputs = solved_cases(32, seed=1)
        client.calibrate("grid", "line-6-out", inputs=inputs, outputs=outputs)

        inputs, outputs = solved_cases(200, seed=2)
        score = client.evaluate("grid", "line-6-out", inputs=inputs, outputs=outputs, interval=0.9)
        prediction = client.predict("grid", "line-6-out", inputs.head(3), interval=0.9).to_polars()

print(f"Error on new cases: {score.source_error:.3g} standard deviations before, {score.error:.3g} after")
print(f"The 90% intervals held {score.coverage:.0%} of the true values")
flow = outage.output_names[-1]
print(prediction.select(f"{flow}_lower", flow, f"{flow}_upper").with_columns(solved=outputs[flow].head(3)))

"""Serve your own torch model, and calibrate it for a pump that has worn.

Run it with `python examples/own_torch_model.py`. It needs no server, and keeps nothing.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from calibrant import Client
from calibrant_models.hosting import Columns
from calibrant_models.hosting.foreign import add_model

rng = np.random.default_rng(0)


def run_pump(count, wear=0.0):
    """Rows of (speed, flow) and of the (head, power) that they give, all relative to the pump's rating."""
    inputs = rng.uniform([0.6, 0.2], [1.2, 1.0], size=(count, 2))
    speed, flow = inputs.T
    head = 1.3 * (1 - wear) * speed**2 - 0.3 * (1 + 2 * wear) * flow**2
    power = (0.4 * speed**3 + 0.6 * speed**2 * flow) * (1 + wear / 2)
    return inputs, np.column_stack([head, power])


# Any module will do that maps a batch of inputs to outputs in your own units.
torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))
source_inputs, source_outputs = run_pump(500)
x, y = (torch.tensor(rows, dtype=torch.float32) for rows in (source_inputs, source_outputs))
optimiser = torch.optim.LBFGS(network.parameters(), max_iter=200, line_search_fn="strong_wolfe")


def training_loss():
    optimiser.zero_grad()
    loss = torch.nn.functional.mse_loss(network(x), y)
    loss.backward()
    return loss.detach()


optimiser.step(training_loss)

with TemporaryDirectory() as scratch:
    file, models = Path(scratch, "pump.pt2"), Path(scratch, "models")

    # Export in evaluation mode, from two example rows, with the batch size left free.
    program = torch.export.export(network.eval(), (x[:2],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    torch.export.save(program, file)

    # The same as `calibrant add pump pump.pt2 --inputs X --outputs Y`.
    add_model(
        models / "pump", file, Columns(source_inputs, ["speed", "flow"]), Columns(source_outputs, ["head", "power"])
    )

    with Client.in_process(models, f"sqlite:///{scratch}/calibrations.db") as client:
        inputs, outputs = run_pump(24, wear=0.15)
        client.calibrate("pump", "worn", inputs=inputs, outputs=outputs)

        inputs, outputs = run_pump(200, wear=0.15)
        score = client.evaluate("pump", "worn", inputs=inputs, outputs=outputs)
        head, power = client.predict("pump", "worn", [[1.0, 0.5]]).outputs[0]

print(f"Error on the worn pump: {score.source_error:.3g} standard deviations before, {score.error:.3g} after")
print(f"At full speed and half flow it gives a head of {head:.3f} for a power of {power:.3f}")

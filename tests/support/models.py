"""Small model folders, written in milliseconds with no training, whose exact functions tests can compute."""

from dataclasses import dataclass

import numpy as np

from calibrant_models.hosting import Columns, Manifest
from calibrant_models.hosting.install import install_encoder, install_surrogate
from calibrant_models.hosting.network import Dense, Network


def random_network(inputs, outputs, *, hidden=(16,), skip=True, seed=0):
    """A mildly nonlinear network for standard normal inputs, whose outputs differ in offset and scale."""
    rng = np.random.default_rng(seed)

    def dense(rows, columns):
        weight, bias = rng.normal(size=(rows, columns)) / np.sqrt(rows), rng.normal(size=columns) / 4
        return Dense(weight=weight.astype("float32"), bias=bias.astype("float32"))

    widths = (inputs, *hidden)
    return Network(
        input_mean=rng.normal(size=inputs) / 4,
        input_gain=rng.uniform(0.8, 1.2, inputs),
        hidden=tuple(map(dense, widths, hidden)),
        readout=dense(widths[-1], outputs),
        skip=dense(inputs, outputs).weight if skip else None,
        output_mean=rng.uniform(-5, 5, outputs),
        output_scale=rng.uniform(0.5, 2, outputs),
    )


def evaluate(network, rows):
    """The network's function in float64 NumPy. The served float32 layers agree with it to about 1e-5."""
    standard = features = (np.asarray(rows, float) - network.input_mean) * network.input_gain
    for layer in network.hidden:
        linear = features @ layer.weight + layer.bias
        features = linear * (1 + np.tanh(linear / 2)) / 2
    outputs = features @ network.readout.weight + network.readout.bias
    if network.skip is not None:
        outputs = outputs + standard @ network.skip
    return network.output_mean + network.output_scale * outputs


@dataclass(frozen=True)
class ToySurrogate:
    """Call it on flat rows for its exact outputs. `inputs` and `outputs` are its source data, flat."""

    manifest: Manifest
    network: Network
    inputs: np.ndarray
    outputs: np.ndarray

    def __call__(self, rows):
        return evaluate(self.network, rows)

    def draw(self, count, seed=0):
        """Fresh inputs from the source distribution."""
        return np.random.default_rng([1, seed]).normal(size=(count, self.inputs.shape[1]))


def write_surrogate(folder, inputs=4, outputs=3, *, seed=0, names=True, hidden=(16,), skip=True, rows=512):
    """Write the model folder `folder`, with columns x0, x1, ... and y0, y1, ... A tuple is a row's shape."""
    input_shape, output_shape = np.atleast_1d(inputs), np.atleast_1d(outputs)
    network = random_network(input_shape.prod(), output_shape.prod(), hidden=hidden, skip=skip, seed=seed)
    x = np.random.default_rng([0, seed]).normal(size=(rows, input_shape.prod()))
    y = evaluate(network, x)

    def columns(values, shape, prefix):
        labels = [f"{prefix}{index}" for index in range(values.shape[1])] if names and len(shape) == 1 else None
        return Columns(values.reshape(rows, *shape), labels)

    manifest = install_surrogate(folder, network, columns(x, input_shape, "x"), columns(y, output_shape, "y"))
    return ToySurrogate(manifest, network, x, y)


def write_encoder(folder, channels=3, latents=8, *, seed=0, names=None):
    """Write a linear encoder whose decoder inverts it if `latents` ≥ `channels`. Returns the encoding matrix."""
    matrix = np.random.default_rng(seed).normal(size=(channels, latents)).astype("float32")

    def linear(weight):
        rows, columns = weight.shape
        return Network(
            input_mean=np.zeros(rows),
            input_gain=np.ones(rows),
            hidden=(),
            readout=Dense(weight=weight, bias=np.zeros(columns, "float32")),
            skip=None,
            output_mean=np.zeros(columns),
            output_scale=np.ones(columns),
        )

    states = Columns(np.random.default_rng(seed).normal(size=(16, channels)), names)
    install_encoder(folder, linear(matrix), linear(np.linalg.pinv(matrix)), states)
    return matrix.astype(float)

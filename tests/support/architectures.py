"""Small untrained models of the kinds that users bring, and the ways that they save them."""

import warnings

import numpy as np
import torch
from torch import nn


class GraphNetwork(nn.Module):
    """Two rounds of messages around a ring: (n, nodes, 2) to (n, nodes). The edges are buffers."""

    def __init__(self, nodes=6):
        super().__init__()
        ring = torch.arange(nodes)
        self.register_buffer("senders", torch.cat([ring, ring.roll(1)]))
        self.register_buffer("receivers", torch.cat([ring.roll(1), ring]))
        self.embed, self.message, self.read = nn.Linear(2, 8), nn.Linear(16, 8), nn.Linear(8, 1)

    def forward(self, features):
        states = self.embed(features)
        for _ in range(2):
            messages = self.message(torch.cat([states[:, self.senders], states[:, self.receivers]], -1)).tanh()
            states = states.scatter_add(1, self.receivers[None, :, None].expand_as(messages), messages)
        return self.read(states).squeeze(-1)


def mlp():
    return nn.Sequential(nn.Linear(4, 16), nn.SiLU(), nn.Linear(16, 3))


def cnn():
    return nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.GELU(), nn.Conv2d(4, 1, 3, padding=1))


def transformer():
    return nn.Sequential(nn.Linear(3, 8), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.Linear(8, 2))


# Name: constructor, shape of one input row.
ARCHITECTURES = {
    "mlp": (mlp, (4,)),
    "cnn": (cnn, (2, 5, 4)),
    "graph": (GraphNetwork, (6, 2)),
    "transformer": (transformer, (5, 3)),
}


def build(name, rows=200):
    """The model in evaluation mode, and float64 source inputs for it."""
    constructor, shape = ARCHITECTURES[name]
    torch.manual_seed(0)
    return constructor().eval(), np.random.default_rng(0).normal(size=(rows, *shape))


def run(model, inputs, dtype=torch.float32):
    with torch.no_grad():
        return model(torch.tensor(inputs, dtype=dtype)).double().numpy()


def save_program(model, example, path, batch=torch.export.Dim.DYNAMIC, dtype=torch.float32):
    """Export `model` to `path`. With `batch=None`, the batch size is fixed at the example's."""
    shapes = None if batch is None else ({0: batch},)
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(model, (torch.tensor(example, dtype=dtype),), dynamic_shapes=shapes)
        torch.export.save(program, path)
    return path

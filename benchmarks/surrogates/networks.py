"""Source models as torch modules, so that Adam can fine-tune them. Each maps float64 rows to physical outputs."""

import dataclasses

import torch
from torch import nn

from calibrant_models.hosting.network import Dense
from calibrant_models.training import Columns, TrainingOptions, fit_network


class Mlp(nn.Module):
    """The network of `calibrant train`, with its layers and its linear skip as parameters."""

    def __init__(self, network):
        super().__init__()
        self.network = network
        layers = [*network.hidden, network.readout]
        self.weights = nn.ParameterList(layer.weight.contiguous() for layer in layers)
        self.biases = nn.ParameterList(layer.bias.contiguous() for layer in layers)
        self.skip = None if network.skip is None else nn.Parameter(network.skip.contiguous())

    def last_layer(self):
        return [self.weights[-1], self.biases[-1], *([] if self.skip is None else [self.skip])]

    def forward(self, inputs):
        *hidden, readout = (Dense(weight=w, bias=b) for w, b in zip(self.weights, self.biases, strict=True))
        return dataclasses.replace(self.network, hidden=tuple(hidden), readout=readout, skip=self.skip)(inputs)


def train_mlp(inputs, outputs, **options):
    network = fit_network(Columns(inputs.numpy()), Columns(outputs.numpy()), TrainingOptions(**options)).network
    return Mlp(network)


class GraphNetwork(nn.Module):
    """Message passing on the source grid's lines. Buses read out voltage and angle, and lines their flow."""

    def __init__(self, grid, inputs, outputs, width=16, rounds=4):
        super().__init__()
        self.lines = torch.tensor(grid.lines)
        buses = int(self.lines.max()) + 1
        self.moments = inputs.mean(0), inputs.std(0), outputs.mean(0), outputs.std(0)
        kinds = ("load_mw", "load_mvar", "generation_mw")
        places = [name.split("_bus") for name in grid.input_names]
        slots = torch.tensor([3 * (int(bus) - 1) + kinds.index(kind) for kind, bus in places])
        self.scatter = nn.functional.one_hot(slots, 3 * buses).float()
        self.adjacent = torch.zeros(buses, buses).index_put_(tuple(self.lines.T), torch.tensor(1.0))
        self.adjacent += self.adjacent.T.clone()
        self.encode = nn.Parameter(0.3 * torch.randn(buses, 3, width))
        self.couplings = nn.Parameter(torch.full((rounds, buses, buses), 0.3))
        self.updates = nn.ModuleList(nn.Linear(3 * width, width) for _ in range(rounds))
        self.bus_readout = nn.Parameter(torch.zeros(buses, width, 2))
        self.line_readout = nn.Parameter(torch.zeros(len(self.lines), 2 * width))
        self.bias = nn.Parameter(torch.zeros(outputs.shape[1]))

    def last_layer(self):
        return [self.bus_readout, self.line_readout, self.bias]

    def forward(self, inputs):
        input_mean, input_scale, output_mean, output_scale = self.moments
        injections = ((inputs - input_mean) / input_scale).float() @ self.scatter
        state = injections.view(len(inputs), -1, 3).transpose(0, 1) @ self.encode
        for coupling, update in zip(self.couplings, self.updates, strict=True):
            received = ((coupling * self.adjacent) @ state.flatten(1)).view_as(state)
            state = state + nn.functional.silu(update(torch.cat([state, received, state.mean(0).expand_as(state)], 2)))
        ends = torch.cat([state[self.lines[:, 0]], state[self.lines[:, 1]]], 2)
        buses, flows = (state @ self.bus_readout).permute(1, 2, 0), (ends @ self.line_readout[:, :, None])[..., 0].T
        return output_mean + output_scale * (torch.cat([buses.flatten(1), flows], 1) + self.bias)


def train_graph_network(grid, inputs, outputs, steps=2500):
    torch.manual_seed(0)
    network = GraphNetwork(grid, inputs, outputs)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    unit = outputs.std(0).clamp_min(1e-6)
    for rows in torch.randint(len(inputs), (steps, 64)):
        ((network(inputs[rows]) - outputs[rows]) / unit).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return network

"""The benchmark's systems. Each has a trained source model and, for every seed, a shifted domain to draw from."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu

from benchmarks.surrogates.networks import train_graph_network, train_mlp
from calibrant.demo import Grid
from calibrant_models.surrogate.source import SourceMoments

SOURCE_ROWS = 3000


@dataclass(frozen=True)
class Problem:
    """`draw(count, seed)` gives inputs and outputs of that seed's domain. Errors are in units of `unit` (d,)."""

    model: torch.nn.Module
    source: SourceMoments
    unit: torch.Tensor
    draw: Callable


def _problem(model, inputs, outputs, draw, unit=None):
    with torch.no_grad():
        source = SourceMoments.measure(inputs, outputs, model(inputs))
    return Problem(model, source, source.scale if unit is None else unit, draw)


def _tensors(*arrays):
    return tuple(torch.tensor(array, dtype=torch.float64) for array in arrays)


def power_grid(case, graph=False, **training):
    """AC power flow. Six seeds in eight open one random line, and the others two."""
    grid = Grid(case)
    cases = grid.sample(SOURCE_ROWS, seed=1000)
    inputs, outputs = _tensors(cases.inputs, cases.outputs)

    def draw(count, seed):
        random = np.random.default_rng(seed)
        while True:
            opened = random.choice(len(grid.lines), 1 + (seed % 4 == 3), replace=False)
            try:
                cases = Grid(case, opened=opened).sample(count, seed=seed)
            except ValueError:  # that outage splits the grid, or leaves it no solution
                continue
            return _tensors(cases.inputs, cases.outputs)

    # An output that hardly varies is measured against a tenth of its kind's typical deviation.
    buses = (outputs.shape[1] - len(grid.lines)) // 2
    kinds = outputs.std(0).split([buses, buses, len(grid.lines)])
    unit = torch.cat([kind.clamp_min(0.1 * kind.square().mean().sqrt()) for kind in kinds])
    model = train_graph_network(grid, inputs, outputs) if graph else train_mlp(inputs, outputs, **training)
    return _problem(model, inputs, outputs, draw, unit)


def affine_shift():
    """A random two-layer map whose whitened outputs get a symmetric affine shift: the case that ZCA is made for."""
    first, second = (np.random.default_rng(0).normal(size=shape) / shape[0] ** 0.5 for shape in ((16, 32), (32, 8)))

    def solve(inputs):
        return np.tanh(inputs @ first) @ second

    inputs = np.random.default_rng(1000).normal(size=(SOURCE_ROWS, 16))
    outputs = solve(inputs)
    variances, axes = np.linalg.eigh(np.cov(outputs.T))
    whiten = axes / np.sqrt(variances) @ axes.T

    def draw(count, seed):
        random, size = np.random.default_rng(seed), 0.1 * 1.6 ** (seed % 8)
        factor, offset = random.normal(size=(8, 8)) / 8**0.5, random.normal(size=8) * outputs.std(0)
        colour = np.linalg.inv(whiten) + size * outputs.std() * factor @ factor.T
        rows = random.normal(size=(count, 16))
        return _tensors(rows, outputs.mean(0) + size * offset + (solve(rows) - outputs.mean(0)) @ whiten @ colour)

    inputs, targets = _tensors(inputs, outputs)
    return _problem(train_mlp(inputs, targets, steps=2000), inputs, targets, draw)


def heat_field(side=20, modes=12):
    """−∇·(k∇u) = 1 on a square with u = 0 outside it. Inputs are modes of log k; a domain gains an inclusion."""
    across, down = np.meshgrid(*2 * [np.linspace(0, 1, side)])
    waves = sorted(itertools.product(range(4), repeat=2), key=sum)[:modes]
    basis = np.stack([np.cos(np.pi * i * across) * np.cos(np.pi * j * down) / (4 + i + j) for i, j in waves])
    step, identity = sparse.eye(side + 1, side) - sparse.eye(side + 1, side, -1), sparse.eye(side)
    gradient = sparse.vstack([sparse.kron(step, identity), sparse.kron(identity, step)]).tocsc()
    to_faces = sparse.diags(1 / abs(gradient).sum(1).A1) @ abs(gradient)

    def solve(inputs, inclusion):
        conductivities = np.exp(np.tensordot(inputs, basis, 1) + inclusion).reshape(len(inputs), -1)
        operators = (gradient.T @ sparse.diags(to_faces @ each) @ gradient for each in conductivities)
        return _tensors(inputs, np.array([splu(each.tocsc()).solve(np.ones(side**2)) for each in operators]))

    def draw(count, seed):
        random = np.random.default_rng(seed)
        centre, contrast = random.uniform(0.2, 0.8, 2), random.choice([-1, 1]) * random.uniform(1, 3)
        inclusion = contrast * (np.hypot(across - centre[0], down - centre[1]) < 0.2)
        return solve(random.normal(size=(count, modes)), inclusion)

    inputs, outputs = solve(np.random.default_rng(1000).normal(size=(SOURCE_ROWS, modes)), 0)
    return _problem(train_mlp(inputs, outputs, steps=1500), inputs, outputs, draw)


PROBLEMS = {
    "IEEE-30, MLP": lambda: power_grid("case30", steps=500),
    "IEEE-118, MLP": lambda: power_grid("case118", steps=500),
    "IEEE-30, MLP with no skip": lambda: power_grid("case30", steps=3000, skip="off"),
    "IEEE-30, graph network": lambda: power_grid("case30", graph=True),
    "Affine shift": affine_shift,
    "Heat field": heat_field,
}

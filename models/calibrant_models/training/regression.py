"""Training a surrogate: a closed-form skip plus an MLP on its residual, chosen on a validation split."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting.install import install_surrogate
from calibrant_models.hosting.network import Dense, Network, Powers
from calibrant_models.hosting.runtime import CPU
from calibrant_models.hosting.source_data import Columns, check_paired
from calibrant_models.method import Notice
from calibrant_models.training.options import DEFAULTS, Progress, TrainingOptions
from calibrant_models.training.search import Candidate, Search
from calibrant_models.training.spaces import Split, Standardized, choose_targets
from calibrant_models.whitening import FidelityWarning

_FEWEST_ROWS = 8


@dataclass(frozen=True)
class Regression:
    """`network` is on CPU tensors. `error` is its RMS on `held_out` rows, in standard deviations of the outputs."""

    network: Network
    skip: str
    error: float
    held_out: int
    warnings: tuple[Notice, ...]


def train_surrogate(
    folder: Path,
    inputs: Columns,
    outputs: Columns,
    options: TrainingOptions = DEFAULTS,
    device: torch.device = CPU,
    progress: Progress = lambda _: None,
) -> Regression:
    """Train a surrogate, and create or replace the model folder `folder` with it."""
    regression = fit_network(inputs, outputs, options, device, progress)
    install_surrogate(folder, regression.network, inputs, outputs)
    return regression


def fit_network(
    inputs: Columns,
    outputs: Columns,
    options: TrainingOptions = DEFAULTS,
    device: torch.device = CPU,
    progress: Progress = lambda _: None,
) -> Regression:
    """The same options and data give the same network, on one machine with one number of threads."""
    check_paired(inputs, outputs)
    if (count := len(inputs.rows)) < _FEWEST_ROWS:
        raise InvalidInputError("too_few_rows", f"training needs at least {_FEWEST_ROWS} rows, and got {count}")
    x, y = Standardized.of(inputs, device), Standardized.of(outputs, device)
    targets, colouring = choose_targets(y.rows, options)

    held_count = min(max(count // 12, min(count // 4, 48)), 2000)
    # Only the chosen network's fidelity is worth a warning, and it is in the result.
    quietly = warnings.catch_warnings(action="ignore", category=FidelityWarning)
    with quietly, torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(options.seed)
        held, learned = torch.randperm(count).to(device).tensor_split([held_count])
        best = Search(Split(x.rows[learned], targets[learned], x.rows[held], targets[held]), options, progress).best()

    network = _assemble(best, x, y, colouring)
    error = y.error(network(inputs.rows[held.cpu()].to(device)), outputs.rows[held.cpu()].to(device))
    return Regression(network.to(CPU), best.recipe.skip, error, held_count, best.warnings)


def _assemble(best: Candidate, x: Standardized, y: Standardized, colouring: Tensor | None) -> Network:
    """The float32 network. A square `colouring` is folded into its weights; a field's basis is cheaper kept apart."""
    folded = colouring is not None and colouring.shape[0] == colouring.shape[1]

    def to_outputs(weight: Tensor) -> Tensor:
        return (weight @ colouring if folded and colouring is not None else weight).float()

    *hidden, readout = best.layers
    linear, powers = best.skip.linear, best.skip.powers
    return Network(
        input_mean=x.mean,
        input_gain=x.gain,
        hidden=tuple(Dense(weight=layer.weight.float(), bias=layer.bias.float()) for layer in hidden),
        readout=Dense(weight=to_outputs(readout.weight), bias=to_outputs(readout.bias + linear.bias)),
        skip=None if best.recipe.skip == "off" else to_outputs(linear.weight),
        powers=powers
        and Powers(
            directions=powers.directions.float(), squares=to_outputs(powers.squares), cubes=to_outputs(powers.cubes)
        ),
        basis=None if folded or colouring is None else colouring.float(),
        output_mean=y.mean,
        output_scale=y.scale,
    )

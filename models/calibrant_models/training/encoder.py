"""Training an encoder and decoder, in whose latent space a system is forecast.

With fewer latents than channels, they are the state's principal components, and the decoder is a trained network.
Otherwise they start with the standardised state, which the decoder reads back exactly. The rest are what a trained
network foresees of the state's future, so that neighbours in the latent space are states that will stay together.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting import Columns
from calibrant_models.hosting.install import install_encoder
from calibrant_models.hosting.network import Dense, Network
from calibrant_models.hosting.runtime import CPU
from calibrant_models.training.options import DEFAULTS, Progress, TrainingOptions
from calibrant_models.training.regression import fit_network
from calibrant_models.training.skips import ridge
from calibrant_models.training.spaces import Standardized, main_axes

_MOST_LATENTS = 256
_FEWEST_STEPS = 16
_LONGEST_LEAD = 64


def train_encoder(
    folder: Path,
    trajectories: Sequence[ArrayLike],
    latents: int,
    names: Sequence[str] | None = None,
    options: TrainingOptions = DEFAULTS,
    device: torch.device = CPU,
    progress: Progress = lambda _: None,
) -> float:
    """Create or replace the model folder `folder` from trajectories (steps, channels) of one system.

    Returns the RMS error of decoding the encoded states, in standard deviations of the channels.
    """
    if not 1 <= latents <= _MOST_LATENTS:
        raise InvalidInputError("invalid_option", f"latents must be from 1 to {_MOST_LATENTS}, not {latents}")
    states, steps_left = _join(trajectories, names)
    standard = Standardized.of(states, CPU)
    reading = torch.eye(latents, states.width)

    if latents < states.width:
        encoder = _encoding(standard, _padded_axes(standard.rows, latents))
        decoder = fit_network(Columns(encoder(states.rows)), states, options, device, progress).network
    elif latents == states.width:
        encoder, decoder = _encoding(standard, reading), _decoding(standard, reading)
    else:
        starts, future = _future(standard.rows, steps_left, latents - states.width)
        # A linear skip is what passes the state through unchanged.
        exact = options.model_copy(update={"skip": "linear", "targets": "standardized"})
        wanted = Columns(torch.cat([standard.rows[starts], future], 1), field="the trajectory")
        encoder = fit_network(
            Columns(states.rows[starts], field="the trajectory"), wanted, exact, device, progress
        ).network
        decoder = _decoding(standard, reading)

    install_encoder(folder, encoder, decoder, states)
    return standard.error(decoder(encoder(states.rows)), states.rows)


def _join(trajectories: Sequence[ArrayLike], names: Sequence[str] | None) -> tuple[Columns, Tensor]:
    """All the states in one table, and the number of steps that follow each in its own trajectory."""
    parts = [Columns(trajectory, names, field=f"trajectory {n + 1}") for n, trajectory in enumerate(trajectories)]
    if len({part.shape for part in parts}) != 1 or len(parts[0].shape) != 1:
        raise InvalidInputError("wrong_width", "each trajectory must be (steps, channels), with the same channels")
    if (longest := max(len(part.rows) for part in parts)) < _FEWEST_STEPS:
        raise InvalidInputError(
            "too_few_rows", f"an encoder needs a trajectory of at least {_FEWEST_STEPS} steps, and got {longest}"
        )
    states = Columns(torch.cat([part.rows for part in parts]), names, field="the trajectory")
    return states, torch.cat([torch.arange(len(part.rows)).flip(0) for part in parts])


def _future(states: Tensor, steps_left: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The rows that have a future, and its `count` leading components beyond what is linear in the state.

    The future runs until the autocorrelation has fallen to a half, and for enough steps to hold `count` numbers.
    """
    samples = math.ceil(count / states.shape[1]) + 1
    variance, span = states.square().mean(), 1
    while span < _LONGEST_LEAD and (states[span:] * states[:-span]).mean() > variance / 2:
        span += 1
    span = min(max(span, samples), int(steps_left.max()) // 3)
    leads = torch.from_numpy(np.unique(np.linspace(span, 0, samples, endpoint=False).round().clip(1)).astype(int))
    starts = (steps_left >= span).nonzero()[:, 0]
    future = states[starts[:, None] + leads].flatten(1)
    future -= ridge(states[starts], future)(states[starts])
    return starts, future @ _padded_axes(future, count)


def _padded_axes(rows: Tensor, count: int) -> Tensor:
    """`count` leading axes as columns. Those past the rows' rank are 0, and give constant latents."""
    axes = main_axes(rows, count)
    return torch.nn.functional.pad(axes, (0, count - axes.shape[1]))


def _encoding(standard: Standardized, matrix: Tensor) -> Network:
    """x ↦ standardised x·matrix."""
    zeros = standard.mean.new_zeros(matrix.shape[1])
    readout = Dense(weight=matrix.float(), bias=zeros.float())
    return Network(
        input_mean=standard.mean,
        input_gain=standard.gain,
        hidden=(),
        readout=readout,
        output_mean=zeros,
        output_scale=zeros + 1,
    )


def _decoding(standard: Standardized, matrix: Tensor) -> Network:
    """z ↦ z·matrix, in the states' units."""
    zeros = standard.mean.new_zeros(len(matrix))
    readout = Dense(weight=matrix.float(), bias=torch.zeros(matrix.shape[1]))
    return Network(
        input_mean=zeros,
        input_gain=zeros + 1,
        hidden=(),
        readout=readout,
        output_mean=standard.mean,
        output_scale=standard.scale,
    )

"""The context as the methods see it: repaired, encoded, standardised, and laid out as one table of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from calibrant_models.arrays import Array, namespace, place
from calibrant_models.errors import InvalidInputError
from calibrant_models.forecast.cleaning import Repair, repair
from calibrant_models.forecast.contract import Codec, ForecastSamples
from calibrant_models.forecast.indexing import Indices, host, like
from calibrant_models.parts import Part


class Scaling(Part, kind="forecast_scaling"):
    """Standardises the channels listed in `varying`. The others are constant, and no model sees them."""

    varying: Array
    offset: Array
    scale: Array

    @classmethod
    def measure(cls, rows: Tensor) -> Self:
        low, high = rows.amin(0), rows.amax(0)
        varying = torch.nonzero(high - low > 1e-14 * torch.maximum(low.abs(), high.abs()))[:, 0]
        # Dividing by the range first keeps the squares of very small or very large units in range.
        low, span = low[varying], (high - low)[varying]
        unit = (rows[:, varying] - low) / span
        mean = unit.mean(0)
        return cls(varying=varying, offset=low + span * mean, scale=span * (unit - mean).square().mean(0).sqrt())

    def apply(self, rows: Array) -> Array:
        return (rows[..., self.varying] - self.offset) / self.scale

    def restore(self, states: Array, last: Array) -> Array:
        """(..., steps, varying) back to all channels; constant ones keep their value in `last`, (..., 1, channels)."""
        rows = last + namespace(states).zeros((*states.shape[:-1], 1), **like(states))
        rows[..., self.varying] = states * self.scale + self.offset
        return rows


def encode(rows: Array, codec: Codec | None) -> Array:
    """Rows of any rank in the space where the dynamics run."""
    return rows if codec is None else codec.encode(rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], -1)


def decode(rows: Array, codec: Codec | None) -> Array:
    """The inverse of `encode`."""
    return rows if codec is None else codec.decode(rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], -1)


@dataclass(frozen=True)
class Context:
    """All trajectories end to end. A row of `rows` is k standardised external inputs, then d standardised states.

    `observed` is the same table in the user's units, and `encoded` is that after the encoder, if any. `before` counts
    each row's unbroken past, itself included, and `after` its unbroken future.
    """

    rows: Tensor
    observed: Tensor
    encoded: Tensor
    scaling: Scaling
    input_scaling: Scaling
    input_width: int
    codec: Codec | None
    before: Indices
    after: Indices
    last_length: int
    repair: Repair

    @classmethod
    def prepare(cls, samples: ForecastSamples, *, despike: bool) -> Self:
        lengths = np.array([len(trajectory) for trajectory in samples.trajectories])
        joined = torch.cat(samples.trajectories)
        repaired = repair(host(joined), lengths, despike=despike)
        if repaired.after.max() < 1:
            raise InvalidInputError("too_few_rows", "a trajectory needs at least 2 consecutive rows; send more of it")
        observed = place(repaired.values, joined.device)
        encoded = encode(observed, samples.codec)
        inputs = torch.cat(samples.inputs) if samples.inputs else joined[:, :0]
        scaling, input_scaling = Scaling.measure(encoded), Scaling.measure(inputs)
        if not len(scaling.varying):
            # One channel of zeros spares every model the case of no channels.
            first = torch.zeros(1, dtype=torch.long, device=joined.device)
            scaling = Scaling(varying=first, offset=encoded[-1, :1], scale=torch.ones_like(encoded[-1, :1]))
        return cls(
            rows=torch.cat([input_scaling.apply(inputs), scaling.apply(encoded)], 1),
            observed=observed,
            encoded=encoded,
            scaling=scaling,
            input_scaling=input_scaling,
            input_width=inputs.shape[1],
            codec=samples.codec,
            before=repaired.before,
            after=repaired.after,
            last_length=int(lengths[-1]),
            repair=repaired,
        )

    @property
    def inputs(self) -> int:
        """k."""
        return len(self.input_scaling.varying)

    @property
    def channels(self) -> int:
        """d."""
        return len(self.scaling.varying)

    @property
    def one_clock(self) -> bool:
        """Whether there is one trajectory, so that row numbers are times."""
        return self.last_length == len(self.rows)

    @property
    def states(self) -> Tensor:
        return self.rows[:, self.inputs :]

    @property
    def device(self) -> torch.device | None:
        """Where step-by-step work runs: None is NumPy, whose calls cost a fifth of torch's on a CPU."""
        return None if self.rows.device.type == "cpu" else self.rows.device

    @cached_property
    def drifts(self) -> bool:
        """Whether a straight line in time explains half the variance of some channel."""
        time = torch.linspace(-(3**0.5), 3**0.5, len(self.rows), **like(self.rows))
        return self.one_clock and bool((time @ self.states / len(time)).square().max() > 0.5)

    @property
    def growth(self) -> float:
        """The rate for each row at which some channel's rise quickens over every eighth of the context; else 0."""
        size = len(self.rows) // 8
        if not (size and self.one_clock):
            return 0.0
        rises = self.states[-8 * size :].reshape(8, size, -1).mean(1).diff(dim=0)
        ratio = float((rises[1:] / rises[:-1]).nan_to_num(posinf=0).amin(0).max())
        return float(np.log(ratio)) / size if ratio > 1.2 else 0.0

    def tensor(self, array: ArrayLike) -> Tensor:
        return torch.as_tensor(np.asarray(array), device=self.rows.device)

    def transitions(self, lags: int) -> Indices:
        """The rows that end a window of `lags` rows and have a successor.

        Repaired values are less exact than measured ones, so windows that hold any are left out where most remain,
        and failing that, repaired successors.
        """
        ends = np.flatnonzero((self.before >= lags) & (self.after >= 1))
        repaired = np.concatenate([[0], np.cumsum(self.repair.rows)])
        for first in (ends + 1 - lags, ends + 1):
            intact: Indices = ends[repaired[ends + 2] == repaired[first]]
            if len(intact) >= 0.6 * len(ends):
                return intact
        return ends

    def windows(self, ends: Indices, lags: int) -> Tensor:
        """(n, lags·(k + d) + k): the `lags` rows up to each of `ends`, oldest first, then the next row's inputs."""
        width = self.rows.shape[1]
        return self.rows.flatten().unfold(0, lags * width + self.inputs, width)[self.tensor(ends + 1 - lags)]

    def increments(self, ends: Indices) -> Tensor:
        """(n, d): the next state less the one at each of `ends`."""
        index = self.tensor(ends)
        return self.states[index + 1] - self.states[index]

"""Telling outputs that the shift made constant from ones that merely sit at a limit in the rows at hand."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from calibrant_models.surrogate.contract import SurrogateSamples
from calibrant_models.surrogate.source import SourceMoments, glimpse, varies

# In units of an output's scale: values closer than this are the same value.
TOLERANCE = 1e-9
MANY_ROWS = 64
CHANCE = 1e-3


@dataclass(frozen=True)
class Limits:
    """For each output, the extreme `value` at which more rows sit, and their `share` (0 unless several do)."""

    value: Tensor
    share: Tensor

    @property
    def reached(self) -> Tensor:
        """Which outputs sit at their limit in more than a stray row."""
        return self.share > 0.01

    @classmethod
    def of(cls, rows: Tensor, scale: Tensor) -> Self:
        low, high = rows.amin(0), rows.amax(0)
        at_low, at_high = (rows <= low + TOLERANCE * scale).sum(0), (rows >= high - TOLERANCE * scale).sum(0)
        count = torch.maximum(at_low, at_high)
        return cls(torch.where(at_low > at_high, low, high), (count * (count > 1)).to(rows.dtype) / len(rows))

    @classmethod
    def of_source(cls, source: SourceMoments) -> Self:
        return cls.of(glimpse(source.sample_outputs), source.scale)


def constant_outputs(samples: SurrogateSamples) -> Tensor:
    """Which outputs have one value in every calibration row."""
    outputs = samples.outputs
    return ~varies(outputs) | (outputs.amax(0) - outputs.amin(0) <= TOLERANCE * samples.scale)


def pinned_outputs(samples: SurrogateSamples, constant: Tensor, source_limits: Limits) -> Tensor:
    """Which `constant` outputs will stay so: those that the source does not expect to be constant in these rows.

    An output that saturates in the source data needs more evidence: the model predicts wide variation over the
    rows, or they are too many to have all hit the limit. One that is rounded, or seldom leaves its limit, needs more
    rows than would tie by chance. An output that never varied anywhere is pinned as well.
    """
    source, count = samples.source, len(samples.outputs)
    saturates = source_limits.reached
    if samples.predictions is not None:
        expected = samples.predictions.std(0) / source.scale
        unexpected = expected > torch.where(saturates, 0.5, 0.1)
    else:
        unexpected = ~saturates & ~constant.all()
    if count >= MANY_ROWS:
        # Rows in time order repeat themselves, so only every eighth counts.
        unexpected |= (source_limits.share ** (count / 8) < CHANCE) & ~constant.all()
    return torch.logical_and(constant, (unexpected & ~_tie_by_chance(source, constant, count)) | ~source.varying)


def _tie_by_chance(source: SourceMoments, constant: Tensor, count: int) -> Tensor:
    """Which `constant` outputs repeat themselves so often in the source that `count` equal values are no surprise."""
    steps = source.sample_outputs[:, constant].diff(dim=0).abs() / source.scale[constant]
    ties = (steps <= TOLERANCE).to(steps.dtype).mean(0)
    return constant.masked_scatter(constant, ties ** (count - 1) > CHANCE)


def moved(samples: SurrogateSamples, pinned: Tensor) -> Tensor:
    """The `pinned` outputs but for those that the source already held at that value."""
    source = samples.source
    elsewhere = (samples.outputs[0] - source.mean).abs() > TOLERANCE * source.scale
    return torch.logical_and(pinned, source.varying | elsewhere)

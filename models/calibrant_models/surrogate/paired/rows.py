"""Paired calibration rows in standardised form."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from calibrant_models.surrogate.constants import TOLERANCE, Limits, constant_outputs, pinned_outputs
from calibrant_models.surrogate.contract import SurrogateSamples
from calibrant_models.surrogate.source import SourceMoments, glimpse

# An output has a switch if at least this share of the rows sit at its limit.
SWITCH_SHARE = 0.1


@dataclass(frozen=True)
class Rows:
    """`values` (m, d + p) are the predictions a and then the inputs u, as (row − centre)·gain.

    `residuals` (m, d) are r = (y − g(x))/scale. For outputs that `saturate`, `depths` (m, d) are (y − limit)/scale,
    exactly 0 at the limit. `drivers` are the outputs that the shift pinned, whose lost signal went elsewhere.
    `usual_misses` (n, d) are the residuals on some source rows, and `usual_error` (d,) is their mean square.
    `influence` (p, d) is the square of the source's sensitivity.
    """

    source: SourceMoments
    centre: Tensor
    gain: Tensor
    scale: Tensor
    values: Tensor
    residuals: Tensor
    pinned: Tensor
    drivers: list[int]
    saturate: Tensor
    saturate_in_source: Tensor
    limit: Tensor
    depths: Tensor
    usual_misses: Tensor
    usual_error: Tensor
    influence: Tensor | None

    @classmethod
    def of(cls, samples: SurrogateSamples) -> Self:
        inputs, predictions = samples.pairs("residual")
        source, outputs, scale = samples.source, samples.outputs, samples.scale
        source_limits, limits = Limits.of_source(source), Limits.of(outputs, scale)
        constant = constant_outputs(samples)
        pinned = pinned_outputs(samples, constant, source_limits)
        residuals = (outputs - predictions) / scale
        # A saturated output shows nothing of its slope, so only its offset may be learnt.
        residuals = torch.where(constant & ~pinned, residuals.mean(0), residuals)

        limit = torch.where(limits.share >= SWITCH_SHARE, limits.value, source_limits.value)
        depths = (outputs - limit) / scale
        depths *= depths.abs() > TOLERANCE
        one_sided = (depths.amin(0) >= 0) | (depths.amax(0) <= 0)

        usual = (glimpse(source.sample_outputs) - glimpse(source.sample_predictions)).div_(scale)
        raw = torch.cat([predictions, inputs], 1)
        centre, gain = raw.mean(0), torch.cat([source.varying / source.scale, _input_gain(source, inputs)])
        return cls(
            source=source,
            centre=centre,
            gain=gain,
            scale=scale,
            values=raw.sub_(centre).mul_(gain),
            residuals=residuals,
            pinned=pinned,
            drivers=(pinned & source.varying).nonzero()[:, 0].tolist(),
            saturate=(torch.maximum(limits.share, source_limits.share) >= SWITCH_SHARE) & one_sided & ~constant,
            saturate_in_source=source_limits.reached,
            limit=limit,
            depths=depths,
            usual_misses=usual,
            usual_error=torch.linalg.vecdot(usual, usual, dim=0) / len(usual),
            influence=None if source.sensitivity is None else source.sensitivity.square(),
        )

    def __len__(self) -> int:
        return len(self.values)

    @property
    def predictions(self) -> Tensor:
        return self.values[:, : len(self.scale)]

    def take(self, rows: Tensor) -> Self:
        return replace(self, values=self.values[rows], residuals=self.residuals[rows], depths=self.depths[rows])

    def relevance(self, unexplained: Tensor) -> Tensor:
        """Prior weights (d + p,) of the values, given how much of each output (d,) is still to be explained.

        A change in a system is usually local, so what it depends on is near what it affects: the outputs that it
        moves, and the inputs that those outputs are sensitive to.
        """
        source, width = self.source, len(self.scale)
        outputs = _shares(unexplained * source.varying)
        inputs = (self.gain[width:] > 0).to(outputs.dtype)
        if self.influence is not None:
            inputs = _shares((self.influence @ outputs) ** 1.5) + 0.02 * _shares(inputs)
        return torch.cat([outputs, 0.3 * _shares(inputs)])


def _input_gain(source: SourceMoments, inputs: Tensor) -> Tensor:
    """An input that never varied in training may vary in this domain, and is then scaled by its spread here."""
    spread = torch.where(source.input_varying, source.input_scale, inputs.std(0))
    return torch.where(spread > TOLERANCE * source.input_scale, 1 / spread, 0.0)


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum().clamp_min(1e-300)

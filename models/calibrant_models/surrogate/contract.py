"""What a surrogate method takes and returns. Rows are samples: m rows, p inputs, d outputs, in the user's units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from calibrant_models.arrays import Array
from calibrant_models.errors import InvalidInputError
from calibrant_models.method import Calibration, Notice
from calibrant_models.surrogate.intervals import Intervals
from calibrant_models.surrogate.region import Region
from calibrant_models.surrogate.source import SourceMoments


@dataclass(frozen=True)
class SurrogateSamples:
    """Finite float64 tensors on one device, `source` included. Predictions are the source model's, on the inputs."""

    source: SourceMoments
    outputs: Tensor
    inputs: Tensor | None = None
    predictions: Tensor | None = None
    reference_inputs: Tensor | None = None
    reference_predictions: Tensor | None = None

    @cached_property
    def scale(self) -> Tensor:
        """The unit of each output in a fit: its source standard deviation or, lacking one, how far it has moved."""
        moved = (self.outputs - self.source.mean).square().mean(0).sqrt()
        return torch.where(self.source.varying | (moved <= 1e-9 * self.source.scale), self.source.scale, moved)

    def standardize(self, outputs: Tensor) -> Tensor:
        """Outputs or predictions (n, d), centred on the source mean and in units of `scale`."""
        return torch.div(outputs - self.source.mean, self.scale)

    def take(self, rows: Tensor) -> Self:
        """The same samples with only these calibration rows (indices, or a mask)."""
        if self.inputs is None or self.predictions is None:
            return replace(self, outputs=self.outputs[rows])
        return replace(self, outputs=self.outputs[rows], inputs=self.inputs[rows], predictions=self.predictions[rows])

    def pairs(self, method: str) -> tuple[Tensor, Tensor]:
        """The inputs and their predictions, for a method that cannot do without them."""
        if self.inputs is None or self.predictions is None:
            raise InvalidInputError(
                "inputs_needed", f"{method} needs the inputs that belong to the outputs. Send inputs, or use auto."
            )
        return self.inputs, self.predictions

    def require_rows(self, least: int, method: str, remedy: str = "Send more rows.") -> None:
        if len(self.outputs) < least:
            raise InvalidInputError(
                "too_few_rows", f"{method} needs at least {least} rows, but outputs has {len(self.outputs)}. {remedy}"
            )


class Mapping(Calibration):
    """What one method fits: a function from the source model's predictions to the domain's outputs."""

    def __call__(self, inputs: Array, predictions: Array) -> Array:
        """Outputs (n, d) for inputs (n, p) and predictions (n, d). Neither argument is changed."""
        raise NotImplementedError


class Correction(Calibration, kind="surrogate"):
    """A fitted mapping, the inputs that it is good for and, if inputs came with the outputs, its held-out errors."""

    mapping: Mapping
    region: Region
    intervals: Intervals | None = None

    def apply(self, inputs: Array, predictions: Array, familiar: bool = False) -> tuple[Array, Array | None]:
        """Corrected outputs (n, d), and the indices of rows unlike those it was fitted for, or None if there are none.

        `familiar` says that there are known to be none. Neither array is changed. Where the source model is served, the
        outputs are `predictions` itself.
        """
        return self.mapping(inputs, predictions), None if familiar else self.region.outside(inputs)

    def caution(self) -> Notice:
        """The warning for the rows that `apply` picked out."""
        return self.region.caution()

    def bounds(
        self, inputs: Array, predictions: Array, outputs: Array, level: float, joint: bool
    ) -> tuple[Array, Array, tuple[Notice, ...]]:
        """Lower and upper bounds (n, d) around `apply`'s outputs: for each output, or for all at once if `joint`."""
        if self.intervals is None:
            raise InvalidInputError(
                "interval_needs_inputs",
                "interval: this domain was calibrated from outputs alone, so its errors are unknown. "
                "Inputs are needed: calibrate again with the inputs that belong to the outputs.",
            )
        half_width, notices = self.intervals.half_width(level, joint)
        half_width = self.region.excess(inputs)[:, None] * half_width
        return outputs - half_width, outputs + half_width, notices

    def parameters(self) -> dict[str, Array]:
        return self.mapping.parameters()

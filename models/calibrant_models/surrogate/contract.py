"""What a surrogate method takes and returns. Rows are samples: m rows, p inputs, d outputs, in the user's units."""

from dataclasses import dataclass

from torch import Tensor

from calibrant_models.arrays import Array
from calibrant_models.method import Calibration, Notice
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


class Correction(Calibration):
    """Turns the source model's predictions into the domain's."""

    def apply(self, inputs: Array, predictions: Array) -> tuple[Array, Array | None]:
        """Corrected outputs (n, d), and the indices of rows unlike those it was fitted for, or None if there are none.

        Neither argument is changed.
        """
        raise NotImplementedError

    def caution(self, rows: list[int]) -> Notice:
        """The warning for the rows that `apply` picked out."""
        raise NotImplementedError

    def bounds(
        self, inputs: Array, predictions: Array, outputs: Array, level: float, joint: bool
    ) -> tuple[Array, Array, tuple[Notice, ...]]:
        """Lower and upper bounds (n, d) around `apply`'s outputs: for each output, or for all at once if `joint`."""
        raise NotImplementedError

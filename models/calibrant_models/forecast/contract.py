"""What a forecast method takes and returns. A trajectory is (steps, channels), in the user's units."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from calibrant_models.arrays import Array
from calibrant_models.method import Calibration, Notice


class Codec(Protocol):
    """An encoder model. Both calls map float64 rows to float64 rows of the same array type and device."""

    def encode(self, states: Array) -> Array: ...

    def decode(self, latents: Array) -> Array: ...


@dataclass(frozen=True)
class ForecastSamples:
    """Float64 tensors on one device. Trajectories share their channels, and hold NaN where a value is missing.

    `inputs` has one finite (steps, k) tensor for each trajectory: row t is the external input known for row t.
    """

    trajectories: tuple[Tensor, ...]
    inputs: tuple[Tensor, ...] | None = None
    codec: Codec | None = None


@dataclass(frozen=True)
class ForecastQuery:
    """Finite float64 arrays of the forecaster's own type and device.

    `history` is (starts, length, channels); without it there is one start, the end of the last trajectory.
    `inputs` is (steps, k), one row for each forecast row; with `history` it may be (length + steps, k), the history's
    own inputs first. `paths` asks for that many sample paths from each start.
    """

    steps: int
    history: Array | None = None
    inputs: Array | None = None
    level: float | None = None
    paths: int = 0
    seed: int = 0
    codec: Codec | None = None


@dataclass(frozen=True)
class Forecast:
    """`outputs` and its bounds are (starts, steps, channels); `paths` is (starts, paths, steps, channels)."""

    outputs: Array
    lower: Array | None = None
    upper: Array | None = None
    paths: Array | None = None
    warnings: tuple[Notice, ...] = ()


class Forecaster(Calibration):
    """Rolls a fitted system forward."""

    def forecast(self, query: ForecastQuery) -> Forecast:
        raise NotImplementedError

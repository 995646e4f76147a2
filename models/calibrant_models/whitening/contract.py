"""What a whitening method returns. Its samples are one finite float64 (rows, channels) tensor."""

from calibrant_models.arrays import Array
from calibrant_models.method import Calibration


class Whitener(Calibration, kind="whitener"):
    """Maps rows in the user's units to white rows and back.

    `mean` is (channels,); `whitening` and its inverse `colouring` are (channels, channels). A channel that was constant
    has a zero row and column in both, so it whitens to 0 and comes back as its constant.
    """

    mean: Array
    whitening: Array
    colouring: Array

    @property
    def channels(self) -> int:
        return len(self.mean)

    def apply(self, rows: Array) -> Array:
        return (rows - self.mean) @ self.whitening

    def invert(self, white: Array) -> Array:
        return white @ self.colouring + self.mean

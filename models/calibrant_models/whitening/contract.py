"""What a whitening method returns. Its samples are one finite float64 (rows, channels) tensor."""

from calibrant_models.arrays import Array
from calibrant_models.method import Calibration


class Whitener(Calibration):
    """Maps rows in the user's units to white rows and back."""

    def apply(self, rows: Array) -> Array:
        raise NotImplementedError

    def invert(self, white: Array) -> Array:
        raise NotImplementedError

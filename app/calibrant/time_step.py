"""The time between a trajectory's rows. A forecaster learns one step, and is wrong at any other."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from calibrant.errors import InvalidRequestError

_DAY = 86_400.0
SECONDS = {"d": _DAY, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_DURATION = re.compile(rf"(.{{1,32}}?) ?({'|'.join(SECONDS)})")
# Rounded stamps, and a day on which the clocks change, are within this of the true step.
_TOLERANCE = 0.05
_SHORTEST_MONTH, _LONGEST_MONTH = 27.9 * _DAY, 31.1 * _DAY


@dataclass(frozen=True)
class TimeStep:
    size: float
    in_seconds: bool
    """Otherwise the unit is not known, and the step can be compared only with others of that kind."""

    @classmethod
    def read(cls, value: float | str) -> Self:
        """From a request's `time_step`: a duration such as "15 min", or a bare number."""
        size = math.nan
        with suppress(ValueError, TypeError, OverflowError):
            if not isinstance(value, str):
                size = float(value)
            elif duration := _DURATION.fullmatch(value):
                size = float(duration[1]) * SECONDS[duration[2]]
        if not 0 < size < math.inf:
            raise InvalidRequestError(
                "invalid_field",
                f'time_step must be a positive number, or a duration such as "15 min" in {", ".join(SECONDS)}',
            )
        return cls(size, isinstance(value, str))

    def __str__(self) -> str:
        """As `read` takes it from a query string."""
        if not self.in_seconds:
            return f"{self.size:.6g}"
        unit = next((unit for unit, seconds in SECONDS.items() if self.size >= seconds), "ns")
        return f"{self.size / SECONDS[unit]:.6g} {unit}"

    def conflicts(self, other: Self) -> bool:
        """Whether the two are known to differ. Calendar months are all one step."""
        if self.in_seconds != other.in_seconds:
            return False
        months = self.in_seconds and all(_SHORTEST_MONTH < step.size < _LONGEST_MONTH for step in (self, other))
        return not (months or math.isclose(self.size, other.size, rel_tol=_TOLERANCE))

    def check(self, source: str, expected: Self, owner: str) -> None:
        """Refuse this step of `source` if it conflicts with the `expected` one of `owner`."""
        if self.conflicts(expected):
            raise InvalidRequestError(
                "wrong_time_step",
                f"the time step is {self} in {source}, but {expected} in {owner}: "
                f"resample the rows to {expected}, or calibrate a separate domain for {self}",
            )

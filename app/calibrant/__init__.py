"""Serve a neural surrogate and adapt it to a new domain in closed form."""

from importlib import import_module
from typing import TYPE_CHECKING

from calibrant.errors import (
    CalibrantError,
    ConflictError,
    ForbiddenError,
    InvalidRequestError,
    NotFoundError,
    UnauthorizedError,
    UnavailableError,
)

if TYPE_CHECKING:
    from calibrant.client import AsyncClient, CalibrantWarning, Calibration, Client, Evaluation, Prediction

__all__ = [
    "AsyncClient",
    "CalibrantError",
    "CalibrantWarning",
    "Calibration",
    "Client",
    "ConflictError",
    "Evaluation",
    "ForbiddenError",
    "InvalidRequestError",
    "NotFoundError",
    "Prediction",
    "UnauthorizedError",
    "UnavailableError",
]

if not TYPE_CHECKING:
    # The client needs NumPy, which `calibrant --help` should not wait for.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("calibrant.client"), name)

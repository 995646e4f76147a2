"""Closed-form calibration of a surrogate's outputs. To add a method, write its module and list it in `METHODS`."""

from calibrant_models.method import Method
from calibrant_models.surrogate.contract import Correction, SurrogateSamples

METHODS: dict[str, Method[SurrogateSamples, Correction]] = {}

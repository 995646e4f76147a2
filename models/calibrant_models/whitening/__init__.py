"""Anchored whitening: decorrelate channels while each stays recognisably itself."""

from torch import Tensor

from calibrant_models.method import Method
from calibrant_models.whitening.anchored import ANCHORED
from calibrant_models.whitening.contract import Whitener
from calibrant_models.whitening.folding import fold
from calibrant_models.whitening.layer import AnchoredWhitening, FidelityReport, FidelityWarning, auxiliary_loss

METHODS: dict[str, Method[Tensor, Whitener]] = {"auto": ANCHORED, "anchored": ANCHORED}

__all__ = ["METHODS", "AnchoredWhitening", "FidelityReport", "FidelityWarning", "Whitener", "auxiliary_loss", "fold"]

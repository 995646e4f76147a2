"""Training surrogates and encoders on source data."""

from calibrant_models.hosting import Columns
from calibrant_models.training.encoder import train_encoder
from calibrant_models.training.options import Progress, TrainingOptions
from calibrant_models.training.regression import Regression, fit_network, train_surrogate

__all__ = ["Columns", "Progress", "Regression", "TrainingOptions", "fit_network", "train_encoder", "train_surrogate"]

"""Calibrant's forecasters, called in process as the service calls them."""

import numpy as np
import torch

from calibrant_models.forecast import METHODS
from calibrant_models.forecast.contract import ForecastSamples


def calibrate(context, method="auto", **options):
    samples = ForecastSamples((torch.tensor(context, dtype=torch.float64),))
    return METHODS[method].fit(samples, METHODS[method].options(**options)).calibration.to(None)


def geometric_mean(values, axis=None):
    return np.exp(np.log(values).mean(axis))

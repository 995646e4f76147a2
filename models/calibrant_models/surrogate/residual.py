"""`residual`: regress the source model's error on its own predictions."""

import torch

from calibrant_models.errors import InvalidInputError
from calibrant_models.linalg import principal_axes
from calibrant_models.method import Fit, Options
from calibrant_models.surrogate.bures import affine_map
from calibrant_models.surrogate.contract import Correction, SurrogateSamples
from calibrant_models.surrogate.transport import Transport, assess


def fit_residual(samples: SurrogateSamples, options: Options) -> Fit[Correction]:
    if samples.inputs is None:
        raise InvalidInputError("inputs_needed", "residual needs the inputs that belong to the outputs.")
    return assess("residual", samples, _ridge)


def _ridge(samples: SurrogateSamples) -> Transport:
    assert samples.predictions is not None
    start, end = samples.predictions.mean(0), samples.outputs.mean(0)
    features = (samples.predictions - start) / samples.scale
    values, axes = principal_axes(features)
    up = (features @ axes).T @ ((samples.outputs - end) / samples.scale - features)
    return Transport(affine_map(samples, start, end, axes, torch.div(up, values[:, None] + 1e-2)))

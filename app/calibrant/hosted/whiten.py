"""The built-in `whiten` model."""

import numpy as np
import torch

from calibrant.errors import InvalidRequestError
from calibrant.hosted.base import (
    QUICK_SECONDS,
    SECONDS_PER_BYTE,
    SECONDS_PER_VALUE,
    Hosted,
    Job,
    column_profile,
    finite_answer,
)
from calibrant.records import Fitted, Samples
from calibrant.wire.formats import Prediction
from calibrant.wire.requests import CalibrateRequest, PredictRequest
from calibrant.wire.rows import Floats, read_numbers, read_rows
from calibrant_models.arrays import Array, place
from calibrant_models.whitening import METHODS

# Channels from which the solver goes to a GPU.
_GPU_CHANNELS = 256


class HostedWhitener(Hosted):
    methods = METHODS
    fields = frozenset({"inputs", "input_names", "inverse"})

    def collect(self, request: CalibrateRequest, earlier: Samples | None) -> Samples:
        if earlier is None:
            rows, names = read_numbers(request.inputs, "inputs", request.input_names)
            if rows.ndim > 2:
                raise InvalidRequestError("wrong_shape", f"inputs is nested to shape {rows.shape}: send rows")
            rows = np.atleast_2d(rows)
        else:
            old, names = earlier.arrays["inputs"], earlier.input_names
            rows = np.concatenate([old, read_rows(request.inputs, "inputs", old.shape[1:], request.input_names, names)])
        self.check_limit("rows of inputs", len(rows), "max_rows")
        self.check_limit("channels", rows.shape[1], "max_width")
        return Samples({"inputs": rows}, names, names)

    def count(self, samples: Samples) -> int:
        return len(samples.arrays["inputs"])

    def pays_on_gpu(self, samples: Samples) -> bool:
        return bool(samples.arrays["inputs"].shape[1] >= _GPU_CHANNELS)

    def present(self, samples: Samples, device: torch.device) -> Array:
        return place(samples.arrays["inputs"], device)

    def profile(self, samples: Samples) -> dict[str, Floats]:
        return column_profile(samples.arrays["inputs"])

    def plan(self, request: PredictRequest, fitted: Fitted | None) -> Job:
        return _WhitenJob(self, request, self.require(fitted))


class _WhitenJob(Job):
    def __init__(self, model: HostedWhitener, request: PredictRequest, fitted: Fitted) -> None:
        self.fitted, self.inverse = fitted, request.inverse
        shape = fitted.profile["mean"].shape
        self.rows = read_rows(request.inputs, "inputs", shape, request.input_names, fitted.input_names)
        model.check_answer(self.rows.size)
        self.seconds = len(self.rows) * fitted.size * SECONDS_PER_BYTE + self.rows.size * SECONDS_PER_VALUE
        self.device = model.devices.choose(self.seconds > QUICK_SECONDS)

    def run(self) -> Prediction:
        whitener, rows = self.fitted.on(self.device), place(self.rows, self.device)
        outputs = whitener.invert(rows) if self.inverse else whitener.apply(rows)
        arrays = {"outputs": finite_answer(outputs, "its values are too large")}
        return Prediction(arrays, self.fitted.output_names, [])

"""A surrogate from the models folder."""

import math
import timeit
from typing import Any

import numpy as np
import torch

from calibrant.devices import Devices
from calibrant.errors import InvalidRequestError
from calibrant.hosted.base import (
    QUICK_SECONDS,
    SECONDS_PER_BYTE,
    SECONDS_PER_VALUE,
    Comparison,
    Hosted,
    Job,
    as_warnings,
    column_profile,
    finite_answer,
)
from calibrant.records import Fitted, Samples
from calibrant.settings import Settings
from calibrant.wire.answers import ModelAnswer
from calibrant.wire.formats import Prediction
from calibrant.wire.requests import CalibrateRequest, EvaluateRequest, PredictRequest, QueryRequest
from calibrant.wire.rows import Floats, Names, names_of, read_rows
from calibrant_models.arrays import Array, place
from calibrant_models.hosting import Surrogate
from calibrant_models.surrogate import METHODS
from calibrant_models.surrogate.contract import Correction, SurrogateSamples
from calibrant_models.surrogate.region import Region

_FAR = "its inputs are too far from those that the model was trained on"
_TIMED_ROWS = 16
# Roughly the multiplications in a fit's largest product, above which it goes to a GPU.
_GPU_FIT_WORK = 2e7


class HostedSurrogate(Hosted):
    methods = METHODS
    fields = frozenset({"inputs", "outputs", "reference_inputs", "input_names", "output_names", "interval", "joint"})

    def __init__(self, about: ModelAnswer, settings: Settings, devices: Devices, surrogate: Surrogate) -> None:
        super().__init__(about, settings, devices)
        self.surrogate = surrogate
        self.input_shape, self.output_shape = surrogate.manifest.input_shape, surrogate.manifest.output_shape
        self.input_names, self.output_names = about.input_names, about.output_names
        self.width = math.prod(self.output_shape)
        self.check_limit("the model's width", max(self.width, math.prod(self.input_shape)), "max_width")
        rows = surrogate.source.sample_inputs[:_TIMED_ROWS]
        self.seconds_per_row = min(timeit.repeat(lambda: surrogate.predict(rows), number=1, repeat=3)) / len(rows)

    def collect(self, request: CalibrateRequest, earlier: Samples | None) -> Samples:
        # Where the model has no names, a domain keeps those of its first rows.
        some_inputs = request.reference_inputs if request.inputs is None else request.inputs
        given = names_of(some_inputs, request.input_names), names_of(request.outputs, request.output_names)
        kept = (earlier.input_names, earlier.output_names) if earlier else given
        input_names, output_names = self.input_names or kept[0], self.output_names or kept[1]
        arrays = {"outputs": self._outputs(request.outputs, request.output_names, output_names)}
        for field in ("inputs", "reference_inputs"):
            if getattr(request, field) is not None:
                arrays[field] = self.read_inputs(getattr(request, field), request.input_names, input_names, field)
        if "inputs" in arrays:
            _check_paired(arrays["inputs"], arrays["outputs"])
        if earlier is not None:
            if ("inputs" in arrays) != ("inputs" in earlier.arrays):
                had = "with" if "inputs" in earlier.arrays else "without"
                raise InvalidRequestError(
                    "invalid_append", f"the domain was calibrated {had} inputs: append rows {had} them too"
                )
            arrays |= {
                field: np.concatenate([rows, arrays[field]]) if field in arrays else rows
                for field, rows in earlier.arrays.items()
            }
        for field, rows in arrays.items():
            self.check_limit(f"rows of {field}", len(rows), "max_rows")
            self.check_limit(f"rows of {field} times the model's outputs", len(rows) * self.width, "max_values")
        return Samples(arrays, input_names if arrays.keys() != {"outputs"} else self.input_names, output_names)

    def adopt(self, samples: Samples) -> Samples:
        arrays = {
            field: self._outputs(rows, samples.output_names, self.output_names)
            if field == "outputs"
            else self.read_inputs(rows, samples.input_names, self.input_names, field)
            for field, rows in samples.arrays.items()
        }
        return Samples(arrays, self.input_names or samples.input_names, self.output_names or samples.output_names)

    def count(self, samples: Samples) -> int:
        return len(samples.arrays["outputs"])

    def pays_on_gpu(self, samples: Samples) -> bool:
        rows, columns = self.count(samples), self.width + math.prod(self.input_shape)
        return rows * columns * max(min(rows, columns), self.width) > _GPU_FIT_WORK

    def present(self, samples: Samples, device: torch.device) -> SurrogateSamples:
        tensors = {field: place(rows, device) for field, rows in samples.arrays.items()}
        for field, rows in samples.arrays.items():
            if field != "outputs":
                predictions = self.surrogate.predict(rows if device.type == "cpu" else tensors[field])
                finite_answer(predictions, f"those {field} are too far from the ones that the model was trained on")
                tensors[field.replace("inputs", "predictions")] = place(predictions, device)
        return SurrogateSamples(source=self.surrogate.source.to(device), **tensors)

    def profile(self, samples: Samples) -> dict[str, Floats]:
        return column_profile(samples.arrays["outputs"], self.surrogate.source.scale)

    def plan(self, request: PredictRequest, fitted: Fitted | None) -> "SurrogateJob":
        return SurrogateJob(self, request, fitted)

    def compare(self, request: EvaluateRequest, fitted: Fitted | None) -> Comparison:
        job = SurrogateJob(self, request, fitted)
        truth = self._outputs(request.outputs, request.output_names, job.names)
        _check_paired(job.inputs, truth)
        inputs, predictions = self.forward([job])
        uncalibrated = finite_answer(predictions, _FAR)
        return Comparison(job.finish(inputs, predictions), truth, uncalibrated, self.surrogate.source.scale)

    def forward(self, jobs: "list[SurrogateJob]") -> tuple[Array, Array]:
        """The jobs' inputs and the source model's predictions, stacked, on the first job's device."""
        inputs = jobs[0].inputs if len(jobs) == 1 else np.concatenate([job.inputs for job in jobs])
        if jobs[0].device is not None:
            inputs = place(inputs, jobs[0].device)
        return inputs, self.surrogate.predict(inputs)

    @staticmethod
    def screen(jobs: "list[SurrogateJob]", inputs: Array) -> list[bool]:
        """For each job, whether its inputs are known to be familiar. Only a batch of single rows gains by this."""
        regions = [job.fitted.on(job.device).region for job in jobs if job.fitted is not None]
        if 2 < len(jobs) == len(regions) == len(inputs):
            return Region.inside_each(regions, inputs)
        return [False] * len(jobs)

    def read_inputs(self, value: Any, names: Names, wanted: Names, field: str = "inputs") -> Floats:
        return read_rows(value, field, self.input_shape, names, wanted)

    def _outputs(self, value: Any, names: Names, wanted: Names) -> Floats:
        return read_rows(value, "outputs", self.output_shape, names, wanted)


class SurrogateJob(Job):
    """Jobs of one model can share a forward pass; each then applies its own domain's correction."""

    __slots__ = ("device", "fitted", "inputs", "joint", "level", "model", "names", "seconds")

    def __init__(self, model: HostedSurrogate, request: QueryRequest, fitted: Fitted | None) -> None:
        self.model, self.fitted, self.level, self.joint = model, fitted, request.interval, request.joint
        self.names = (fitted or model).output_names
        self.inputs = model.read_inputs(request.inputs, request.input_names, (fitted or model).input_names)
        values = len(self.inputs) * model.width
        if self.level is not None:
            values *= 3
            if fitted is None:
                raise InvalidRequestError("invalid_field", "interval needs a domain calibrated with inputs and outputs")
        elif self.joint:
            raise InvalidRequestError("invalid_field", "joint needs interval, such as 0.9")
        model.check_answer(values)
        correction = 0.0 if fitted is None else fitted.size * SECONDS_PER_BYTE
        self.seconds = len(self.inputs) * (model.seconds_per_row + correction) + values * SECONDS_PER_VALUE
        self.device = model.devices.choose(self.seconds > QUICK_SECONDS)

    def run(self) -> Prediction:
        return self.finish(*self.model.forward([self]))

    def finish(self, inputs: Array, predictions: Array, familiar: bool = False) -> Prediction:
        warnings: list[dict[str, Any]] = []
        rows: list[int] = []
        arrays = {"outputs": predictions}
        if self.fitted is not None:
            correction: Correction = self.fitted.on(self.device)
            arrays["outputs"], unfamiliar = correction.apply(inputs, predictions, familiar)
            if unfamiliar is not None:
                rows = unfamiliar.tolist()
                notice = correction.caution()
                warnings.append({"code": notice.code, "message": notice.message, "rows": rows, "n_rows": len(rows)})
            if self.level is not None:
                arrays["lower"], arrays["upper"], notices = correction.bounds(
                    inputs, predictions, arrays["outputs"], self.level, self.joint
                )
                warnings += as_warnings(notices)
        shape = self.model.output_shape
        for name, array in arrays.items():
            array = finite_answer(array, _FAR)
            arrays[name] = array if len(shape) == 1 else array.reshape(-1, *shape)
        return Prediction(arrays, self.names, warnings, len(rows))


def _check_paired(inputs: Floats, outputs: Floats) -> None:
    if len(inputs) != len(outputs):
        raise InvalidRequestError(
            "wrong_shape", f"inputs has {len(inputs)} rows but outputs has {len(outputs)}: send one of each for a case"
        )

"""The built-in `forecast` model, and encoder models, which forecast in their latent space."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from calibrant.devices import Devices
from calibrant.errors import InvalidRequestError
from calibrant.hosted.base import Comparison, Hosted, Job, as_warnings, column_profile, finite_answer
from calibrant.records import Fitted, Samples
from calibrant.settings import Settings
from calibrant.time_step import TimeStep
from calibrant.wire.answers import ModelAnswer
from calibrant.wire.formats import Prediction
from calibrant.wire.requests import CalibrateRequest, EvaluateRequest, PredictRequest, QueryRequest
from calibrant.wire.rows import Floats, Names, read_numbers
from calibrant_models.arrays import place
from calibrant_models.forecast import METHODS
from calibrant_models.forecast.contract import Codec, ForecastQuery, ForecastSamples

# From these, work goes to a GPU: values in a context, and rollouts that run side by side.
_GPU_FIT_VALUES = 50_000
_GPU_ROLLOUTS = 256


@dataclass
class _Columns:
    """The width and names that a group of tables must share. The first table sets whichever is not known."""

    width: int | None
    names: Names

    def read(self, value: Any, field: str, names: Names, *, gaps: bool = False, batch: bool = False) -> Floats:
        """`value` as (steps, width), or as (starts, steps, width) if it is so nested and `batch` allows that."""
        table, names = read_numbers(value, field, names, self.names, gaps=gaps)
        if table.ndim == 1:
            table = table[:, None] if self.width in (None, 1) else table[None]
        if table.ndim > 2 + batch:
            remedy = '; send several in "trajectories"' if field == "trajectory" else ""
            raise InvalidRequestError("wrong_shape", f"{field} is nested to shape {table.shape}: send rows{remedy}")
        if self.width is None:
            self.width, self.names = table.shape[-1], names
        if table.shape[-1] != self.width:
            raise InvalidRequestError(
                "wrong_shape", f"{field} has {table.shape[-1]} values in each row, but {self.width} are needed"
            )
        return table


class HostedForecaster(Hosted):
    """Samples are stored end to end: `states`, any `inputs`, the trajectories' `lengths` and any `time_step`."""

    methods = METHODS
    fields = frozenset(
        {"trajectory", "trajectories", "inputs", "input_names", "output_names", "time_step"}
        | {"steps", "history", "interval", "paths", "seed"}
    )

    def __init__(self, about: ModelAnswer, settings: Settings, devices: Devices, codec: Codec | None = None) -> None:
        super().__init__(about, settings, devices)
        self.codec = codec

    def collect(self, request: CalibrateRequest, earlier: Samples | None) -> Samples:
        channels, external = self._channels(), _Columns(None, None)
        arrays: dict[str, list[Floats]] = {"states": [], "inputs": []}
        lengths: list[int] = []
        if earlier is not None:
            channels = _Columns(earlier.arrays["states"].shape[1], earlier.output_names)
            arrays["states"].append(earlier.arrays["states"])
            lengths = earlier.arrays["lengths"].astype(int).tolist()
            _check_inputs_given(request.inputs is not None, "inputs" in earlier.arrays)
            if "inputs" in earlier.arrays:
                external = _Columns(earlier.arrays["inputs"].shape[1], earlier.input_names)
                arrays["inputs"].append(earlier.arrays["inputs"])
        for field, trajectory, inputs in self._trajectories(request):
            states = channels.read(trajectory, field, request.output_names, gaps=True)
            arrays["states"].append(states)
            lengths.append(len(states) + (lengths.pop() if lengths and field == "trajectory" else 0))
            if request.inputs is not None:
                arrays["inputs"].append(_read_external(external, inputs, request.input_names, len(states)))
        self.check_limit("trajectory steps", sum(lengths), "max_trajectory_steps")
        self.check_limit("channels", max(channels.width or 0, external.width or 0), "max_channels")
        joined = {name: np.concatenate(tables) for name, tables in arrays.items() if tables}
        if step := _checked_step(request.time_step, {} if earlier is None else earlier.arrays):
            joined["time_step"] = np.array([step.size, step.in_seconds], np.float64)
        return Samples(joined | {"lengths": np.array(lengths, np.float64)}, external.names, channels.names)

    def adopt(self, samples: Samples) -> Samples:
        if "states" not in samples.arrays:
            raise InvalidRequestError("invalid_append", "the domain has another kind of model's rows: calibrate again")
        channels = self._channels()
        states = channels.read(samples.arrays["states"], "the stored trajectory", samples.output_names, gaps=True)
        return Samples(samples.arrays | {"states": states}, samples.input_names, channels.names)

    def count(self, samples: Samples) -> int:
        return len(samples.arrays["states"])

    def pays_on_gpu(self, samples: Samples) -> bool:
        return samples.size > _GPU_FIT_VALUES

    def present(self, samples: Samples, device: torch.device) -> ForecastSamples:
        lengths = samples.arrays["lengths"].astype(int).tolist()
        inputs = samples.arrays.get("inputs")
        return ForecastSamples(
            trajectories=place(samples.arrays["states"], device).split(lengths),
            inputs=None if inputs is None else place(inputs, device).split(lengths),
            codec=self.codec,
        )

    def profile(self, samples: Samples) -> dict[str, Floats]:
        states = samples.arrays["states"]
        seen = len(states) - 1 - np.isfinite(states[::-1]).argmax(axis=0)
        extras = {"last": states[seen, np.arange(states.shape[1])]}
        if "inputs" in samples.arrays:
            extras["input_mean"] = samples.arrays["inputs"].mean(axis=0)
        if "time_step" in samples.arrays:
            extras["time_step"] = samples.arrays["time_step"]
        return column_profile(states) | extras

    def plan(self, request: PredictRequest, fitted: Fitted | None) -> Job:
        fitted = self.require(fitted)
        if request.steps is None:
            raise InvalidRequestError("missing_field", "steps is required: say how far to forecast")
        return _ForecastJob(self, request, fitted, request.steps, request.paths, request.seed)

    def compare(self, request: EvaluateRequest, fitted: Fitted | None) -> Comparison:
        fitted = self.require(fitted)
        truth = _channels_of(fitted).read(request.trajectory, "trajectory", request.output_names, gaps=True)
        job = _ForecastJob(self, request, fitted, len(truth))
        if job.history is not None and job.history.ndim == 3:
            raise InvalidRequestError("wrong_shape", "history must be one table here: evaluate one start at a time")
        last = fitted.profile["last"] if job.history is None else job.history[-1]
        return Comparison(job.run(), truth, np.broadcast_to(last, truth.shape), fitted.profile["scale"])

    def _channels(self) -> _Columns:
        shape = self.about.input_shape
        return _Columns(None if shape is None else math.prod(shape), self.about.input_names)

    def _trajectories(self, request: CalibrateRequest) -> list[tuple[str, Any, Any]]:
        """Each trajectory's field, states and external inputs."""
        if request.trajectories is None:
            return [("trajectory", request.trajectory, request.inputs)]
        if request.trajectory is not None:
            raise InvalidRequestError("invalid_field", "send trajectory or trajectories, not both")
        several = request.trajectories
        if not isinstance(several, list | np.ndarray) or not len(several):
            raise InvalidRequestError("invalid_array", "trajectories must be a list of one trajectory or more")
        self.check_limit("trajectories", len(several), "max_rows")
        inputs = [None] * len(several) if request.inputs is None else request.inputs
        if not isinstance(inputs, list | np.ndarray) or len(inputs) != len(several):
            raise InvalidRequestError("wrong_shape", f"inputs must hold {len(several)} tables, one for each trajectory")
        return [(f"trajectories[{index}]", *pair) for index, pair in enumerate(zip(several, inputs, strict=True))]


class _ForecastJob(Job):
    seconds = math.inf  # A rollout's cost depends on the method, so none runs on the event loop.

    def __init__(
        self, model: HostedForecaster, request: QueryRequest, fitted: Fitted, steps: int, paths: int = 0, seed: int = 0
    ) -> None:
        model.check_limit("steps", steps, "max_steps")
        if request.time_step is not None:
            _checked_step(request.time_step, fitted.profile)
        self.fitted, self.history, self.inputs = fitted, None, None
        if request.history is not None:
            self.history = _channels_of(fitted).read(request.history, "history", request.output_names, batch=True)
        _check_inputs_given(request.inputs is not None, "input_mean" in fitted.profile)
        if request.inputs is not None:
            external = _Columns(len(fitted.profile["input_mean"]), fitted.input_names)
            self.inputs = external.read(request.inputs, "inputs", request.input_names)
        self.batch = self.history is not None and self.history.ndim == 3
        starts = len(self.history) if self.history is not None and self.batch else 1
        tables = paths + (1 if request.interval is None else 3)
        model.check_answer(starts * tables * steps * len(fitted.profile["mean"]))
        self.device = model.devices.choose(starts * (1 + paths) >= _GPU_ROLLOUTS)
        self.query = ForecastQuery(steps=steps, level=request.interval, paths=paths, seed=seed, codec=model.codec)

    def run(self) -> Prediction:
        history = (
            None if self.history is None else place(self.history if self.batch else self.history[None], self.device)
        )
        inputs = None if self.inputs is None else place(self.inputs, self.device)
        forecast = self.fitted.on(self.device).forecast(replace(self.query, history=history, inputs=inputs))
        found = {name: getattr(forecast, name) for name in ("outputs", "lower", "upper", "paths")}
        arrays = {
            name: finite_answer(array if self.batch else array[0], "the forecast diverges; ask for fewer steps")
            for name, array in found.items()
            if array is not None
        }
        return Prediction(arrays, self.fitted.output_names, as_warnings(forecast.warnings))


def _channels_of(fitted: Fitted) -> _Columns:
    return _Columns(len(fitted.profile["mean"]), fitted.output_names)


def _checked_step(given: float | str | None, stored: dict[str, Floats]) -> TimeStep | None:
    """The domain's time step, which a `given` one must not contradict. A domain with none takes the given one."""
    step = None if given is None else TimeStep.read(given)
    if "time_step" not in stored:
        return step
    size, in_seconds = stored["time_step"].tolist()
    kept = TimeStep(size, bool(in_seconds))
    if step:
        step.check("these rows", kept, "the domain")
    return kept


def _read_external(columns: _Columns, value: Any, names: Names, steps: int) -> Floats:
    table = columns.read(value, "inputs", names)
    if len(table) != steps:
        raise InvalidRequestError(
            "wrong_shape", f"inputs has {len(table)} rows, but needs one for each of {steps} steps"
        )
    return table


def _check_inputs_given(given: bool, needed: bool) -> None:
    if given != needed:
        had, remedy = ("with", "send a row of inputs for each step") if needed else ("without", "leave inputs out")
        raise InvalidRequestError("invalid_field", f"the domain was calibrated {had} external inputs: {remedy}")

"""What every kind of model offers the use cases."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from calibrant.devices import Devices
from calibrant.errors import InvalidRequestError
from calibrant.records import Fitted, Samples
from calibrant.settings import Settings
from calibrant.wire.answers import ModelAnswer
from calibrant.wire.formats import Prediction
from calibrant.wire.requests import CalibrateRequest, EvaluateRequest, PredictRequest, Request
from calibrant.wire.rows import Floats, is_finite
from calibrant_models.arrays import Array, place
from calibrant_models.method import Method, Notice

# Work expected to take less than this runs on the event loop, where a thread would cost more than it saves.
QUICK_SECONDS = 0.002
# A cautious rate for NumPy's products on one core, in seconds for each byte of a calibration and row.
SECONDS_PER_BYTE = 1e-11
# The time to write one number of an answer.
SECONDS_PER_VALUE = 2e-8


class Job(ABC):
    """A checked prediction that has not run yet."""

    __slots__ = ()

    # A rough figure for one CPU core.
    seconds: float

    @abstractmethod
    def run(self) -> Prediction: ...


@dataclass(frozen=True)
class Comparison:
    """A prediction beside the truth, which may hold NaN, and beside the uncalibrated answer. All are (n, d)."""

    prediction: Prediction
    truth: Floats
    uncalibrated: Floats
    scale: Floats


class Hosted(ABC):
    """A model that is ready to serve. Its calls block, and are thread-safe."""

    methods: ClassVar[Mapping[str, Method[Any, Any]]]
    # The request fields that this kind of model reads.
    fields: ClassVar[frozenset[str]]

    def __init__(self, about: ModelAnswer, settings: Settings, devices: Devices) -> None:
        self.about = about.model_copy(update={"methods": list(self.methods)})
        self.name = about.name
        self.fingerprint = about.fingerprint or about.name
        self.settings = settings
        self.devices = devices
        self._known = self.fields | {"model", "domain", "version", "method", "options", "append", "expected_version"}

    @abstractmethod
    def collect(self, request: CalibrateRequest, earlier: Samples | None) -> Samples:
        """The request's checked samples, after any earlier ones."""

    def adopt(self, samples: Samples) -> Samples:
        """Stored samples, checked against this model, which may have replaced the one that they were sent for."""
        return samples

    @abstractmethod
    def count(self, samples: Samples) -> int:
        """How many rows or steps there are."""

    @abstractmethod
    def pays_on_gpu(self, samples: Samples) -> bool:
        """Whether fitting them is quicker there."""

    @abstractmethod
    def present(self, samples: Samples, device: torch.device) -> Any:
        """The samples as this family's methods take them."""

    @abstractmethod
    def profile(self, samples: Samples) -> dict[str, Floats]:
        """Statistics to keep with the fit: at least each column's `mean`, `spread` and error `scale`."""

    @abstractmethod
    def plan(self, request: PredictRequest, fitted: Fitted | None) -> Job:
        """Check a prediction request."""

    def compare(self, request: EvaluateRequest, fitted: Fitted | None) -> Comparison:
        raise InvalidRequestError("invalid_field", f"model {self.name} predicts nothing that could be evaluated")

    def check_fields(self, request: Request) -> None:
        """Refuse a field that this model would ignore."""
        if not self._known.issuperset(request.model_fields_set):
            for name in sorted(request.model_fields_set - self._known):
                value = getattr(request, name)
                if value is not None and value is not False:
                    hint = "" if "model" in request.model_fields_set else '; name another in "model"'
                    raise InvalidRequestError(
                        "invalid_field", f"{name} does not apply to model {self.name}, a {self.about.kind} model{hint}"
                    )

    def check_limit(self, what: str, amount: int, setting: str) -> None:
        limit = getattr(self.settings, setting)
        if amount > limit:
            raise InvalidRequestError(
                "limit_exceeded", f"{what}: {amount:,} is past the limit of {limit:,} ({setting}); send less"
            )

    def check_answer(self, values: int) -> None:
        self.check_limit("numbers in the answer", values, "max_answer_values")

    def require(self, fitted: Fitted | None) -> Fitted:
        if fitted is None:
            raise InvalidRequestError("missing_field", f"domain is required: model {self.name} has no source model")
        return fitted


def column_profile(rows: Floats, scale: Floats | None = None) -> dict[str, Floats]:
    """Each column's mean and standard deviation, ignoring NaN. The scale defaults to the latter, where it is not 0."""
    mean, spread = np.nan_to_num(np.nanmean(rows, axis=0)), np.nan_to_num(np.nanstd(rows, axis=0))
    if scale is None:
        scale = np.where(spread > 1e-12 * np.abs(mean), spread, np.where(mean == 0, 1.0, np.abs(mean)))
    return {"mean": mean, "spread": spread, "scale": scale}


def finite_answer(array: Array, cause: str) -> Floats:
    """`array` on the host. NaN is never an answer."""
    result: Floats = array if type(array) is np.ndarray else place(array, None)
    if not is_finite(result):
        row = int(np.isfinite(result.reshape(len(result), -1)).all(axis=1).argmin())
        raise InvalidRequestError("not_finite", f"row {row} of the answer is not finite: {cause}")
    return result


def as_warnings(notices: Iterable[Notice]) -> list[dict[str, Any]]:
    return [asdict(notice) for notice in notices]

"""Score a calibration on labelled rows."""

import time
from contextlib import suppress
from typing import Any

import numpy as np

from calibrant.core.lanes import Lane
from calibrant.core.link import StoreLink
from calibrant.core.targets import Target, Targets
from calibrant.errors import InvalidRequestError
from calibrant.settings import Settings
from calibrant.wire.formats import Format
from calibrant.wire.requests import EvaluateRequest, validate
from calibrant.wire.rows import Floats
from calibrant_store import StoreError

_NOTED = ("error", "source_error", "coverage", "interval", "n_samples")


class Evaluator:
    def __init__(self, settings: Settings, targets: Targets, link: StoreLink, lane: Lane) -> None:
        self._settings, self._targets, self._link, self._lane = settings, targets, link, lane

    async def evaluate(self, format: Format, body: bytes, *, record: bool) -> dict[str, Any]:
        """With `record`, the score is kept with the version, for metrics and listings."""
        arrived = time.monotonic()
        request = await self._lane.run(lambda: validate(EvaluateRequest, format.decode(body, self._settings)))
        target = await self._targets.fetch(request, arrived)
        answer = await self._lane.run(lambda: _score(request, target))
        key, version = target.key, target.version
        if record and key is not None and version is not None:
            note = {name: answer[name] for name in _NOTED} | {"time": time.time()}
            with suppress(StoreError):  # The score stands without its note, and the store's health has a metric.
                await self._link.write(lambda: self._link.store.annotate(key, version, note))
        return answer


def _score(request: EvaluateRequest, target: Target) -> dict[str, Any]:
    target.model.check_fields(request)
    comparison = target.model.compare(request, target.fitted)
    truth, prediction = comparison.truth, target.label(comparison.prediction)
    arrays = {name: array.reshape(truth.shape) for name, array in prediction.arrays.items()}
    seen = ~np.isnan(truth)
    if not seen.any(axis=0).all():
        raise InvalidRequestError("invalid_value", "a channel of trajectory is all null: send a value for each")

    def rmse(predicted: Floats) -> Floats:
        return np.asarray(np.sqrt(np.nanmean((predicted - truth) ** 2, axis=0)))

    def overall(by_output: Floats) -> float:
        return float(np.sqrt(np.mean((by_output / comparison.scale) ** 2)))

    calibrated, source = rmse(arrays["outputs"]), rmse(comparison.uncalibrated)
    inside = (arrays["lower"] <= truth) & (truth <= arrays["upper"]) if "lower" in arrays else None
    return {
        "model": request.model,
        "domain": request.domain,
        "version": target.version,
        "n_samples": len(truth),
        "error": overall(calibrated),
        "source_error": overall(source),
        "rmse_by_output": calibrated,
        "source_rmse_by_output": source,
        "interval": request.interval,
        "coverage": None if inside is None else float((inside.all(axis=1) if request.joint else inside[seen]).mean()),
        "warnings": prediction.warnings,
    }

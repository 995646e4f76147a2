"""What the page draws for a domain. Calibration rows leave only as counts and correlations, never as values."""

from typing import Any

import numpy as np

from calibrant.hosted.base import Hosted
from calibrant.hosted.forecast import HostedForecaster
from calibrant.hosted.surrogate import HostedSurrogate
from calibrant.records import Fitted, Samples
from calibrant.wire.requests import PredictRequest
from calibrant.wire.rows import Floats

_COLUMNS = 32
_ROWS = 2048
_VALUES = 1_000_000
_BINS = 48
_STEPS = 96
_LEVEL = 0.9


def draw_charts(model: Hosted, fitted: Fitted, samples: Samples) -> dict[str, Any]:
    """Any of these, by the kind of model:

    correlation  {"columns": indices of up to 32 columns, "matrices": {title: correlation matrix}}
    agreement    {"edges": bin edges, "counts": {"source" | "calibrated": counts[observed bin][predicted bin]}},
                 of all outputs together, in source standard deviations from the source mean; paired domains only
    forecast     {"level", "outputs", "lower", "upper"}, each (steps, channels); absent if it needs external inputs
    """
    if isinstance(model, HostedSurrogate):
        return _surrogate_charts(model, fitted, samples)
    if isinstance(model, HostedForecaster):
        if "inputs" in samples.arrays:
            return {}
        request = PredictRequest(steps=min(_STEPS, model.settings.max_steps), interval=_LEVEL)
        return {"forecast": {"level": _LEVEL, **model.plan(request, fitted).run().arrays}}
    rows = samples.arrays["inputs"]
    rows = rows[:: 1 + rows.size // _VALUES]
    return {"correlation": _correlations({"inputs": rows, "whitened": fitted.calibration.apply(rows)})}


def _surrogate_charts(model: HostedSurrogate, fitted: Fitted, samples: Samples) -> dict[str, Any]:
    source, observed = model.surrogate.source, samples.arrays["outputs"][: min(_ROWS, _VALUES // model.width)]
    if "inputs" not in samples.arrays:
        before = source.sample_predictions
        after = fitted.calibration.apply(source.sample_inputs, before)[0]
        return {"correlation": _correlations({"observed": observed, "source": before, "calibrated": after})}

    observed = observed if samples.held_out is None else observed[: len(samples.held_out)]
    inputs = samples.arrays["inputs"][: len(observed)]
    before = model.surrogate.predict(inputs)
    after = fitted.calibration.apply(inputs, before)[0] if samples.held_out is None else samples.held_out
    tables = {"observed": observed, "source": before, "calibrated": after[: len(observed)]}
    standard = {title: ((rows - source.mean) / source.scale).ravel() for title, rows in tables.items()}
    truth = standard.pop("observed")
    reach = np.ceil(max(1.0, np.quantile(np.abs(truth), 0.995)))
    edges = np.linspace(-reach, reach, _BINS + 1)
    counts = {
        title: np.histogram2d(truth.clip(-reach, reach), values.clip(-reach, reach), [edges, edges])[0].astype(int)
        for title, values in standard.items()
    }
    return {"correlation": _correlations(tables), "agreement": {"edges": edges, "counts": counts}}


def _correlations(tables: dict[str, Floats]) -> dict[str, Any]:
    width = next(iter(tables.values())).shape[1]
    columns = np.linspace(0, width - 1, min(width, _COLUMNS)).round().astype(int)
    return {"columns": columns, "matrices": {title: _correlation(rows[:, columns]) for title, rows in tables.items()}}


def _correlation(rows: Floats) -> Floats:
    """Constant columns correlate with nothing."""
    centred = rows - rows.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(norms > 1e-12 * np.linalg.norm(rows, axis=0), norms, np.inf)
    return np.asarray((unit.T @ unit).round(3))

"""What is timed: each method, with data to calibrate it from and a query to put to it."""

from dataclasses import dataclass

import numpy as np

from benchmarks.problems import TRUSTED_STEPS, chaotic_states, correlated_rows, shifted_outputs
from calibrant_models import forecast, surrogate, whitening


class Size:
    def __init__(self, title, length=1, width=1):
        self.title = title
        self.outputs, self.samples, self.queries = 60 * width, 64 * length, 256 * length
        self.channels, self.context, self.steps = 3 * width, 2000 * length, 100 * length
        self.whitened_channels, self.whitened_rows = 32 * width, 1000 * length

    def __str__(self):
        return (
            f"Surrogates: {self.outputs} outputs, {self.samples:,} rows to calibrate and {self.queries:,} to predict. "
            f"Forecasts: {self.channels} channels, {self.context:,} steps to calibrate and {self.steps:,} to predict. "
            f"Whitening: {self.whitened_channels} channels, {self.whitened_rows:,} rows to calibrate "
            f"and {self.queries:,} to predict."
        )


SIZES = {
    "usual": Size("Usual size"),
    "long": Size("Ten times as long", length=10),
    "wide": Size("Ten times as wide", width=10),
}


@dataclass(frozen=True)
class Subject:
    """`samples` and `query` are fields of /calibrate and /predict. `naive` is the answer without a calibration."""

    title: str
    model: str
    method: str
    samples: dict
    query: dict
    intervals: bool = False
    truth: np.ndarray | None = None
    naive: np.ndarray | None = None

    def relative_error(self, outputs):
        if self.truth is None:
            return None
        return float(np.linalg.norm(outputs[: len(self.truth)] - self.truth) / np.linalg.norm(self.naive - self.truth))


def surrogates(size, model):
    inputs, queries = model.draw(size.samples, 0), model.draw(size.queries, 1)
    outputs = {"outputs": shifted_outputs(model, inputs)}
    shared = {"query": {"inputs": queries}, "truth": shifted_outputs(model, queries), "naive": model(queries)}
    for method in surrogate.METHODS:
        yield Subject(f"surrogate `{method}`", "mlp", method, outputs | {"inputs": inputs}, intervals=True, **shared)
    yield Subject("surrogate `auto`, outputs only", "mlp", "auto", outputs, **shared)


def forecasts(size, model):
    context, future = np.split(chaotic_states(size.context + TRUSTED_STEPS, size.channels), [size.context])
    shared = {"query": {"steps": size.steps}, "intervals": True, "truth": future, "naive": context.mean(0)}
    for method in forecast.METHODS:
        yield Subject(f"forecast `{method}`", "forecast", method, {"trajectory": context}, **shared)


def whiteners(size, model):
    rows, queries = np.split(
        correlated_rows(size.whitened_rows + size.queries, size.whitened_channels), [-size.queries]
    )
    for method in whitening.METHODS.keys() - {"auto"}:
        yield Subject(f"whiten `{method}`", "whiten", method, {"inputs": rows}, {"inputs": queries})


FAMILIES = {"surrogate": surrogates, "forecast": forecasts, "whiten": whiteners}

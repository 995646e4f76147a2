"""Checks on a model's behaviour, made on its source data before it is installed."""

from collections.abc import Iterator

import numpy as np
import torch

from calibrant_models.arrays import Floats
from calibrant_models.hosting.adapter import unusable
from calibrant_models.hosting.runtime import RowFunction
from calibrant_models.hosting.source_data import Columns
from calibrant_models.method import Notice
from calibrant_models.surrogate.source import SourceMoments

_PROBE_ROWS = 13
# A precision resolves a column if its steps there are below this share of the column's standard deviation.
_RESOLUTION = 1e-3


def probe_rows(inputs: Columns) -> Floats:
    """A few source rows, spread through the data. Their number is unlikely to be the length of any other axis."""
    return inputs.rows[torch.linspace(0, len(inputs.rows) - 1, _PROBE_ROWS, dtype=torch.int64)].numpy()


def agree(first: Floats, second: Floats, dtype: str, slack: Floats | float = 0.0) -> bool:
    """Whether two answers (n, d) differ by no more than rounding in `dtype` can explain, plus `slack`."""
    rounding = 16 * float(np.finfo(dtype).eps) * abs(first).max() + slack
    return first.shape == second.shape and bool((abs(first - second) <= _RESOLUTION * first.std(0) + rounding).all())


def probe(function: RowFunction, inputs: Columns, outputs: Columns, dtype: str, slack: Floats | float = 0.0) -> None:
    """Refuse a function of NumPy rows that is not finite, is random, or lets one row's answer depend on another."""
    rows = probe_rows(inputs)
    answer = function(rows)
    check_finite(answer, outputs)
    if not agree(answer, function(rows), dtype, slack):
        raise unusable(
            "the model gives different answers for the same rows: call model.eval() before exporting it, "
            "so that dropout is off"
        )
    alone = np.concatenate([function(row[None]) for row in rows])
    if not agree(answer, alone, dtype, slack):
        raise unusable(
            "the model's answer for a row depends on the other rows in its batch, and requests are batched together: "
            "call model.eval() before exporting it, keep the batch on the first axis (batch_first=True), "
            "or export it with a fixed batch of one row"
        )


def check_finite(answer: Floats, outputs: Columns) -> None:
    if not (finite := np.isfinite(answer)).all():
        row, column = np.argwhere(~finite)[0]
        raise unusable(
            f"the model answers its own source data with {answer[row, column]} in {outputs.label(column)}: "
            "check that the inputs are in the order and units that it was trained on"
        )


def precision_notices(source: SourceMoments, inputs: Columns, outputs: Columns | None, dtype: str) -> Iterator[Notice]:
    """Name the columns whose variation is too small beside their mean for `dtype`. `source` is on NumPy arrays."""
    sides = [(inputs, source.input_mean, source.input_scale, source.input_varying)]
    if outputs is not None:
        sides.append((outputs, source.mean, source.scale, source.varying))
    for columns, mean, scale, varying in sides:
        coarse = np.flatnonzero(varying & (float(np.finfo(dtype).eps) * abs(mean) > _RESOLUTION * scale))
        if len(coarse):
            listed = ", ".join(map(columns.label, coarse[:8])) + (f" and {len(coarse) - 8} more" * (len(coarse) > 8))
            yield Notice(
                "unresolved_columns",
                f"the model's {dtype} cannot resolve {listed} of {columns.field}, whose mean dwarfs its variation: "
                "subtract the mean from the data, or export the model in float64",
            )

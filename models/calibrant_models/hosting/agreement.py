"""Whether a user's model and the source data that came with it belong together.

Calibration would hide a mix-up: a correction can undo swapped columns well enough to look right, at a large cost in
accuracy. So each likely mistake is tried, and one whose undoing removes most of the error is named.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np
import torch

from calibrant_models.arrays import Floats
from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting.runtime import RowFunction
from calibrant_models.hosting.source_data import Columns
from calibrant_models.surrogate.source import SourceMoments
from calibrant_models.zca_output import ZcaOutput

# In standard deviations. Below this a model is taken as it is, and above 1 it is worse than the outputs' mean.
_GOOD_ERROR = 0.03
# A mistake is named if undoing it divides the error by this, which chance does not do on so many rows.
_GAIN, _FEWEST_ROWS = 3, 16
# Each search stays within about a second.
_MOST_WHITENED, _MOST_MATCHED, _MOST_SWAPPED, _SWAPPED_ROWS = 1024, 1024, 32, 64


@dataclass(frozen=True)
class Agreement:
    """`function` is the model as it would be served: with the layer `whitened` after it, if there is one."""

    function: RowFunction
    source: SourceMoments
    inputs: Columns
    outputs: Columns
    whitened: ZcaOutput | None

    @property
    def error(self) -> float:
        return self._error(self.source.sample_predictions)

    def check(self) -> None:
        mistakes = chain(self._other_units(), self._output_order(), self._input_order())
        cause = next(mistakes, None) if len(self.source.sample_outputs) >= _FEWEST_ROWS else None
        if cause is None and self.error > 1:
            cause = "their mean is nearer. Check that both files have the model's columns, in its order and units"
        if cause is not None:
            raise InvalidInputError(
                "poor_fit",
                f"the model misses {self.outputs.field} by {self.error:.3g} standard deviations: {cause}. "
                "To add it as it is, pass --allow-poor-fit",
            )

    def _error(self, predictions: Floats) -> float:
        """The RMS over the outputs that vary, for predictions of the first of the sampled rows."""
        source = self.source
        misses = ((predictions - source.sample_outputs[: len(predictions)]) / source.scale)[:, source.varying]
        return float(np.sqrt((misses**2).sum() / max(misses.size, 1)))

    def _other_units(self) -> Iterator[str]:
        if self.error < _GOOD_ERROR:
            return
        emitted, rows = torch.tensor(self.source.sample_predictions), self.outputs.rows
        if self.whitened is not None:
            emitted = self.whitened.whiten(emitted)
        readings = {
            "it emits their own units, so leave out --whitened": emitted,
            "it emits standardised outputs, so export it with a last layer that restores their mean and scale": (
                emitted * rows.std(0) + rows.mean(0)
            ),
        }
        if self.outputs.width <= _MOST_WHITENED:
            for standardize, more in ((True, "no other whitening option"), (False, "--no-standardize")):
                layer = ZcaOutput(rows, standardize=standardize)
                readings[f"it emits whitened outputs, so pass --whitened with {more}"] = layer(emitted)
        error, cause = min((self._error(values.numpy()), cause) for cause, values in readings.items())
        if _GAIN * error < self.error:
            yield cause

    def _output_order(self) -> Iterator[str]:
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

        source = self.source
        misses = (source.sample_predictions - source.sample_outputs) / source.scale
        columns = np.flatnonzero((misses**2).mean(0) > _GOOD_ERROR**2)
        if not 1 < len(columns) <= _MOST_MATCHED:
            return
        truth, predicted = source.sample_outputs[:, columns], source.sample_predictions[:, columns]
        # cost[j, k] is the mean squared error if the file's column j is the model's output k.
        cost = cdist(truth.T, predicted.T, "sqeuclidean") / (len(truth) * source.scale[columns, None] ** 2)
        _, match = linear_sum_assignment(cost)
        moved = np.flatnonzero(match != np.arange(len(match)))
        before, after = cost[moved, moved], cost[moved, match[moved]]
        if _GAIN**2 * after.sum() < before.sum():
            worst = moved[before.argmax()]
            yield (
                f"{self.outputs.label(columns[worst])} is what the model gives at position "
                f"{columns[match[worst]] + 1} (from 1), so put the outputs' columns in the model's order"
            )

    def _input_order(self) -> Iterator[str]:
        rows = self.source.sample_inputs[:_SWAPPED_ROWS]
        error = self._error(self.source.sample_predictions[:_SWAPPED_ROWS])
        if error < _GOOD_ERROR or self.inputs.width > _MOST_SWAPPED:
            return
        for first, second in combinations(range(self.inputs.width), 2):
            swapped = rows.copy()
            swapped[:, [first, second]] = rows[:, [second, first]]
            # A model may fail on inputs that it never saw, which only shows that they were not swapped.
            with suppress(Exception):
                if _GAIN * self._error(self.function(swapped)) < error:
                    yield f"it takes {self.inputs.label(first)} and {self.inputs.label(second)} the other way round"

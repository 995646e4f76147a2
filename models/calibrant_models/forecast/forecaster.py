"""The stored forecaster: it takes a query from the user's units to the models' and back."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from calibrant_models.arrays import Array, namespace
from calibrant_models.errors import InvalidInputError
from calibrant_models.forecast.bands import Bands
from calibrant_models.forecast.blending import Blend
from calibrant_models.forecast.context import Scaling, decode, encode
from calibrant_models.forecast.contract import Forecast, Forecaster, ForecastQuery
from calibrant_models.forecast.dynamics import Starts
from calibrant_models.forecast.indexing import beside, like
from calibrant_models.method import Notice
from calibrant_models.parts import Part

_GPU_DISCOUNT = 512
MAX_WORK = 2**36  # multiplications in one query: some tens of seconds on one core


class Choice(Part, kind="forecast_choice"):
    """A blend, and its back-test error as a multiple of the best blend's."""

    blend: Blend
    widening: float


class BlendForecaster(Forecaster, kind="forecast"):
    """`choices` holds the best blend, then stand-ins that need ever less history.

    `recent` is the end of the context as the models see it, `last` its last row before scaling, and `clock` that row's
    number. `extent` is each state's largest magnitude. `misses`, (origins, steps, d), are back-test errors.
    Each channel's last `unseen` rows were themselves forecast, so its errors have grown for that long already.
    """

    choices: tuple[Choice, ...]
    scaling: Scaling
    input_scaling: Scaling
    input_width: int
    recent: Array
    last: Array
    clock: int
    extent: Array
    misses: Array
    bands: Bands
    unseen: tuple[int, ...] = (0,)

    def parameters(self) -> dict[str, Array]:
        blend = self.choices[0].blend
        arrays = {"offset": self.scaling.offset, "scale": self.scaling.scale, "shares": np.array(blend.shares)}
        for number, member in enumerate(blend.members):
            arrays |= {f"members.{number}.{name}": array for name, array in member.parameters().items()}
        return arrays

    def forecast(self, query: ForecastQuery) -> Forecast:
        choice = self._choose(query)
        self._check_work(choice.blend, query)
        starts, last = self._starts(query, choice.blend.window)
        if query.history is None and not self.input_width:
            states = choice.blend.roll(starts, self._head)
        else:
            states = _in_batches(choice.blend, starts)
        outputs = decode(self.scaling.restore(states, last), query.codec)
        forecast = Forecast(outputs, warnings=self._notices(query, choice, starts))
        if query.level is not None:
            ahead = np.arange(1.0, query.steps + 1)[:, None] + (self.unseen if query.history is None else 0)
            widths = beside(self.bands.half_widths(query.level, ahead, choice.widening), outputs)
            forecast = replace(forecast, lower=outputs - widths, upper=outputs + widths)
        if query.paths:
            paths = self._paths(choice, starts, states, query)
            forecast = replace(forecast, paths=decode(self.scaling.restore(paths, last[:, None]), query.codec))
        return forecast

    @cached_property
    def _head(self) -> Array:
        """The blended steps from the end of the context, which most queries share."""
        blend = self.choices[0].blend
        return blend.head(self._starts(ForecastQuery(blend.span), blend.window)[0])

    def _choose(self, query: ForecastQuery) -> Choice:
        if query.history is None:
            return self.choices[0]
        length = query.history.shape[1]
        for choice in self.choices:
            if choice.blend.window <= length:
                return choice
        needed = self.choices[-1].blend.window
        raise InvalidInputError("short_history", f"history has {length} rows; this calibration needs at least {needed}")

    def _check_work(self, blend: Blend, query: ForecastQuery) -> None:
        starts, stretch = 1 if query.history is None else len(query.history), self.misses.shape[1]
        restarts, past = (query.steps - 1) // stretch, blend.window * self.recent.shape[1]
        # A path that restarts holds its own past and inputs, and that memory is charged as work too.
        held = 4096 * past + 1024 * query.steps * self.input_width if restarts else 0
        path = restarts * (blend.lead.work(stretch) + 8 * past) + held
        work = starts * (blend.work(query.steps) + query.paths * path)
        if namespace(self.recent) is not np:
            # A GPU searches exhaustively where a CPU uses a tree, and is far quicker at it. Memory is no cheaper.
            work = work // _GPU_DISCOUNT + starts * query.paths * held
        if work > MAX_WORK:
            excess = f"this forecast is {work / MAX_WORK:.3g} times the most work allowed"
            raise InvalidInputError("too_much_work", f"{excess}; ask for fewer steps, starts or paths")

    def _starts(self, query: ForecastQuery, window: int) -> tuple[Starts, Array]:
        """The starts, and their last rows before scaling, (starts, 1, channels)."""
        xp, inputs = namespace(self.recent), self._inputs(query)
        if query.history is None:
            clock = xp.full((1,), self.clock, **like(self.recent))
            return Starts(self.recent[None], inputs[None], clock), self.last[None]
        # Seasonal models find their phase better from several windows.
        history = encode(query.history[:, -4 * window :], query.codec)
        count, length, _ = history.shape
        # Where the history's own inputs are not given, the first of the forecast's stands in for them.
        rows = beside(np.arange(len(inputs) - query.steps - length, len(inputs)).clip(0), inputs)
        inputs = xp.broadcast_to(inputs[rows], (count, len(rows), inputs.shape[1]))
        recent = xp.concatenate([inputs[:, :length], self.scaling.apply(history)], -1)
        return Starts(recent, inputs[:, length:], None), history[:, -1:]

    def _inputs(self, query: ForecastQuery) -> Array:
        """The query's external inputs, checked and standardised; (steps, 0) if there are none."""
        if query.inputs is None and not self.input_width:
            return namespace(self.recent).empty((query.steps, 0), **like(self.recent))
        if not self.input_width:
            raise InvalidInputError("unexpected_inputs", "this domain was calibrated without inputs; leave them out")
        rows = [query.steps] if query.history is None else [query.steps, query.history.shape[1] + query.steps]
        wanted = f"{' or '.join(map(str, rows))} rows of {self.input_width} values"
        if query.inputs is None:
            raise InvalidInputError("missing_inputs", f"this domain was calibrated with inputs; send {wanted}")
        if len(query.inputs) not in rows or query.inputs.shape[1] != self.input_width:
            given = f"{len(query.inputs)} rows of {query.inputs.shape[1]} values"
            raise InvalidInputError("wrong_shape", f"inputs has {given}; send {wanted}")
        return self.input_scaling.apply(query.inputs)

    def _notices(self, query: ForecastQuery, choice: Choice, starts: Starts) -> tuple[Notice, ...]:
        if query.history is None:
            return ()
        notices = []
        if choice is not self.choices[0]:
            message = f"A simpler model, with about {choice.widening:.2g} times the error, was used."
            notices.append(Notice("short_history", f"{message} Send {self.choices[0].blend.window} rows of history."))
        if (abs(starts.states[:, -1]) > self.extent + 1).any():
            message = "The history ends well outside the calibrated range, so the forecast and its bands may be wrong."
            notices.append(Notice("unfamiliar_history", message))
        if query.inputs is not None and len(query.inputs) == query.steps:
            message = "The history's inputs were taken to equal the first row of inputs. Send them before the others."
            notices.append(Notice("assumed_inputs", message))
        return tuple(notices)

    def _paths(self, choice: Choice, starts: Starts, states: Array, query: ForecastQuery) -> Array:
        """(starts, paths, steps, d). Stretch by stretch, a path is the forecast from its own past plus a drawn error.

        Whole back-test errors keep their shape over time and channels. A draw mixes two, so that no two are alike.
        """
        xp, random = namespace(states), np.random.default_rng(query.seed)
        count, (origins, stretch, channels) = len(states) * query.paths, self.misses.shape
        each = beside(np.arange(count) // query.paths, states)
        lead, expected = replace(choice.blend, members=choice.blend.members[:1]), states[each, :stretch]
        stretches: list[Array] = []
        for done in range(0, query.steps, stretch):
            if done:
                starts = (starts.select(each) if done == stretch else starts).following(stretches[-1])
                expected = _in_batches(lead, starts.until(stretch))
            angles = beside(random.uniform(0, 2 * np.pi, (count, 1, 1)), states)
            first, second = self.misses[:, : query.steps - done][
                beside(random.integers(origins, size=(2, count)), states)
            ]
            stretches.append(expected + choice.widening * (xp.cos(angles) * first + xp.sin(angles) * second))
        return xp.concatenate(stretches, 1).reshape(len(states), query.paths, query.steps, channels)


def _in_batches(blend: Blend, starts: Starts) -> Array:
    """`blend.roll`, on as many starts at a time as fit in a CPU's cache or, on a GPU, in modest memory."""
    xp = namespace(starts.rows)
    # Each step holds its row twice, and may hold a season's harmonics as well.
    footprint = max(member.work(1) for member in blend.members) + starts.steps * (2 * starts.rows.shape[-1] + 8)
    size = max(1, (2**23 if xp is np else 2**30) // footprint)
    batches = [starts.select(slice(first, first + size)) for first in range(0, len(starts.rows), size)]
    return xp.concatenate([blend.roll(batch) for batch in batches])

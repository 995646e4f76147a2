"""The end of the context, where a forecast starts. The back-test does not reach it, so damage there needs care."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from calibrant_models.arrays import place
from calibrant_models.forecast.backtest import Backtest, Candidate, best
from calibrant_models.forecast.blending import Blend
from calibrant_models.forecast.context import Context
from calibrant_models.forecast.dynamics import Starts, roll_confined
from calibrant_models.forecast.indexing import Mask, beside, host

_FILLED_ROWS = 4096  # the most that a blend fills
_CORRECTIONS = 32  # the most times that it stops to take in the values that were seen


def fit_to_start(backtest: Backtest, candidates: list[Candidate]) -> list[Candidate]:
    """The candidates that can start from the end of the context; failing any, the one that needs the fewest rows.

    A window must lie in the last trajectory. Only a linear model tolerates one that spans a long gap. After a jump
    to a new level, the models that would slide back to the old one are dropped.
    """
    context = backtest.context
    unbroken = context.before[max(0, len(context.rows) - 1 - _last_run(_guessed(context)))]
    usable = [
        one
        for one in candidates
        if one.model.window <= (context.last_length if one.model.method == "autoregression" else unbroken)
    ]
    # Two rows could still be a spike.
    if len(usable) > 1 and (rows := _rows_on_new_ground(backtest)) > 2:
        return _keeping_up(backtest, usable, rows - 1)
    return usable or [min(candidates, key=lambda one: one.model.window)]


def unseen_rows(backtest: Backtest) -> tuple[int, ...]:
    """For each of the user's channels, the rows since it was seen. Another's gap counts too, up to the horizon."""
    context = backtest.context
    shared = min(_last_run(_guessed(context)), backtest.horizon)
    return tuple(max(_last_run(channel[:, None]), shared) for channel in context.repair.guessed.T)


def recent_rows(context: Context, blend: Blend) -> Tensor:
    """The last `blend.window` rows, with the blend's own forecasts in place of the values that were only guessed."""
    guessed, total = _guessed(context), len(context.rows)
    start = total - context.last_length
    first = total - min(blend.window, total) + int(np.append(guessed[-blend.window :].any(1), True).argmax())
    # A gap that reaches into the window is forecast from where it began.
    first -= _last_run(guessed[:first]) if first < total else 0
    first = max(first, total - _FILLED_ROWS, start + 1)
    times = np.arange(first - blend.window, total).clip(start)
    rows, inputs = place(context.rows[context.tensor(times)], context.device), context.inputs
    stride = max(1, -(-(total - first) // _CORRECTIONS))
    for done in range(0, total - first, stride):
        past, ahead = rows[done : done + blend.window], rows[done + blend.window :][:stride]
        if (unknown := guessed[first + done :][:stride]).any():
            clock = beside(np.array([first + done - 1.0]), rows)
            states, unknown = blend.roll(Starts(past[None], ahead[None, :, :inputs], clock))[0], beside(unknown, rows)
            ahead[:, inputs:][unknown] = states[unknown]
    return context.tensor(host(rows[-blend.window :]))


def _guessed(context: Context) -> Mask:
    """`Repair.guessed` for the states, (rows, d). A latent rests on every channel of its row."""
    guessed = context.repair.guessed
    if context.codec is None:
        return guessed[:, context.scaling.varying.tolist()]
    return np.broadcast_to(guessed.any(1, keepdims=True), context.states.shape)


def _rows_on_new_ground(backtest: Backtest) -> int:
    """The rows at the end that lie over a standard deviation outside the range that the back-test started from."""
    states = host(backtest.context.states)
    tested, last = states[: backtest.origins.max() + 1], states[-backtest.horizon - 1 :]
    outside = (last > tested.max(0) + 1) | (last < tested.min(0) - 1)
    return _last_run(outside) if backtest.context.one_clock else 0


def _keeping_up(backtest: Backtest, candidates: list[Candidate], steps: int) -> list[Candidate]:
    """The candidates that forecast the last `steps` rows, without their fold, about as well as the best does."""
    last = replace(
        backtest, horizon=steps, origins=np.full((backtest.folds, 1), len(backtest.context.rows) - 1 - steps)
    )
    errors = np.array([last.log_errors(host(roll_confined(one.folded, last.starts)))[-1, 0] for one in candidates])
    allowed = max(errors.min(), best(candidates).loss) + np.log(2)
    return [one for one, error in zip(candidates, errors, strict=True) if error <= allowed]


def _last_run(marks: Mask) -> int:
    """How many rows at the end of (rows, channels) `marks` each hold a mark."""
    return int(np.append(marks[::-1].any(1), False).argmin())

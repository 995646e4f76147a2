"""Blending the candidates that back-test best. Their errors differ, so their mean beats the winner alone."""

from functools import cached_property

import numpy as np

from calibrant_models.arrays import Array, Floats, namespace
from calibrant_models.forecast.backtest import Backtest, Candidate, mean_loss
from calibrant_models.forecast.dynamics import Dynamics, Starts, roll_confined
from calibrant_models.forecast.long_run import choose_lead
from calibrant_models.parts import Part

_POOL = 16
_PICKS = 6
_TEMPERATURE = 0.1  # in log error: a candidate this far behind the best gets 1/e of its share
_ENOUGH_TRIALS = 60  # horizons in a context
_LEAST_SHARE = 0.03


class Blend(Part, kind="forecast_blend"):
    """The first `span` steps are the mean of the `members`' rollouts by `shares`; the first member goes on alone.

    Chaotic rollouts that have parted average to a point off the attractor, so a blend must not go on for long.
    `growth` is as in `roll_confined`.
    """

    members: tuple[Dynamics, ...]
    shares: tuple[float, ...]
    span: int
    growth: float = 0.0

    @property
    def lead(self) -> Dynamics:
        return self.members[0]

    @cached_property
    def window(self) -> int:
        return max(member.window for member in self.members)

    def work(self, steps: int) -> int:
        return self.lead.work(steps) + sum(member.work(min(steps, self.span)) for member in self.members[1:])

    def head(self, starts: Starts) -> Array:
        """The blended steps."""
        starts = starts.until(self.span)
        pairs = zip(self.members, self.shares, strict=True)
        return sum(share * roll_confined(member, starts, self.growth) for member, share in pairs if share)

    def roll(self, starts: Starts, head: Array | None = None) -> Array:
        """The next states, (..., starts, steps, d). `head` is that of these starts, if the caller has it."""
        if len(self.members) == 1:
            return roll_confined(self.lead, starts, self.growth)
        head = self.head(starts) if head is None else head
        if starts.steps <= self.span:
            return head[..., : starts.steps, :]
        return namespace(head).concatenate([head, roll_confined(self.lead, starts.following(head), self.growth)], -2)


def choose_shares(backtest: Backtest, candidates: list[Candidate]) -> list[tuple[Candidate, float]]:
    """The candidates to blend and their shares, the lead first.

    Half of the shares follow each candidate's own error, which is robust. Half come from adding, again and again, the
    candidate that most improves the mean so far (Caruana's ensemble selection), which finds errors that cancel.
    A short context holds few independent trials, so there the shares are more even and rely less on the second half.
    """
    pool = sorted(candidates, key=lambda candidate: candidate.loss)[:_POOL]
    trust = min(1, len(backtest.context.rows) / backtest.horizon / _ENOUGH_TRIALS)
    alone = np.exp((pool[0].loss - np.array([candidate.loss for candidate in pool])) * trust**0.5 / _TEMPERATURE)
    shares = (1 - trust / 2) * alone / alone.sum() + trust / 2 * _greedy_shares(backtest, pool)
    shares[shares < _LEAST_SHARE] = 0
    chosen = {
        id(candidate): (candidate, float(share / shares.sum()))
        for candidate, share in zip(pool, shares, strict=True)
        if share
    }
    lead = choose_lead(backtest, candidates)
    return [chosen.pop(id(lead), (lead, 0.0)), *chosen.values()]


def _greedy_shares(backtest: Backtest, pool: list[Candidate]) -> Floats:
    forecasts = np.stack([candidate.forecasts for candidate in pool])
    picks, total = [0], forecasts[0]
    while len(picks) < _PICKS:
        picks.append(int(mean_loss(backtest.log_errors((total + forecasts) / (len(picks) + 1))).argmin()))
        total = total + forecasts[picks[-1]]
    return np.bincount(picks, minlength=len(pool)) / _PICKS

"""Blocked cross-validation by rollouts: each block of the context is forecast by models fitted without it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from calibrant_models.arrays import Floats, place
from calibrant_models.forecast.context import Context
from calibrant_models.forecast.dynamics import Dynamics, Starts, roll_confined
from calibrant_models.forecast.indexing import Indices, host

MAX_HORIZON = 256
_FOLDS = 4
_ORIGINS = 16  # in each fold
_VALUES = 8192  # in one back-test rollout
_EXACT = 1e-9  # errors below this, in standard deviations, are rounding and count as equal


@dataclass(frozen=True)
class Candidate:
    """A model fitted on all rows, the same model fitted without each fold, and how the latter forecast.

    `forecasts` is (folds, origins, horizon, d), and `log_errors` holds the log RMSE of each of those rollouts.
    """

    label: str
    model: Dynamics
    folded: Dynamics
    forecasts: Floats
    log_errors: Floats

    @cached_property
    def loss(self) -> float:
        return float(mean_loss(self.log_errors))


def mean_loss(log_errors: Floats) -> Floats:
    """Average (..., folds, origins) log errors. The latest fold counts twice the first, since series change."""
    weights = np.geomspace(1, 2, log_errors.shape[-2])
    return np.asarray(log_errors.mean(-1) @ weights / weights.sum())


def best(candidates: list[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.loss)


@dataclass(frozen=True)
class Backtest:
    """Rollouts of `horizon` steps from (folds, origins) `origins`, each with `past` rows of history.

    Fold f holds out the transitions that start in rows `edges[f]` to `edges[f + 1]`. `cramped` says that the
    context was too short for the horizon asked for.
    """

    context: Context
    past: int
    horizon: int
    edges: Indices
    origins: Indices
    cramped: bool

    @classmethod
    def plan(cls, context: Context, horizon: int, least_past: int = 1) -> Self:
        lengths = (context.before + context.after)[context.after > 0]
        total, typical = len(lengths), int(np.median(lengths))
        past = max(least_past, min(total // 4, typical // 3, 400))
        wanted = min(horizon, MAX_HORIZON, _VALUES // context.channels)
        horizon = max(1, min(wanted, total // 8, typical // 3, int(context.after[context.before >= past].max())))
        eligible = np.flatnonzero((context.before >= past) & (context.after >= 1))
        usable = _usable(context, past, horizon)
        cuts = [block[0] for block in np.array_split(eligible, min(_FOLDS, len(usable)))[1:]]
        edges = np.array([0, *cuts, len(context.rows)])
        return cls(context, past, horizon, edges, _origins(usable, edges, horizon), horizon < wanted)

    def lengthened(self) -> "Backtest":
        """The same folds, with rollouts as long as they have room for."""
        context = self.context
        room = int(np.diff(np.maximum(self.edges, self.past)).min()) // 2
        reach = int(np.median(context.after[context.before >= self.past]))
        horizon = max(self.horizon, min(room, reach, 2 * MAX_HORIZON, 4 * _VALUES // context.channels))
        origins = _origins(_usable(context, self.past, horizon), self.edges, horizon)
        return replace(self, horizon=horizon, origins=origins)

    @property
    def folds(self) -> int:
        return len(self.origins)

    def gather(self, table: Tensor, first: int, last: int) -> Tensor:
        """(folds, origins, rows, columns): the rows of `table` from `first` to `last` steps after each origin."""
        return table[self.context.tensor(self.origins[..., None] + np.arange(first, last + 1))]

    @cached_property
    def starts(self) -> Starts:
        context = self.context
        rows = self.gather(context.rows, 1 - self.past, 0)
        inputs = self.gather(context.rows[:, : context.inputs], 1, self.horizon)
        return Starts(*(place(array, context.device) for array in (rows, inputs, self.origins.astype(float))))

    @cached_property
    def truth(self) -> Floats:
        return host(self.gather(self.context.states, 1, self.horizon))

    def log_errors(self, forecasts: Floats) -> Floats:
        """The log RMSE of each of (..., folds, origins, horizon, d) `forecasts`."""
        misses = (forecasts - self.truth).reshape(*forecasts.shape[:-2], -1)
        squares = np.vecdot(misses, misses) / misses.shape[-1]
        # Without a floor, a few exact forecasts, such as those of a dry spell, would outweigh all the others.
        usual = np.sort(squares.reshape(*squares.shape[:-2], 1, -1))[..., [self.origins.size * 3 // 4]]
        return np.asarray(np.log(squares + 0.02 * usual + _EXACT**2) / 2)

    def blocks(self, ends: Indices) -> list[slice]:
        """For each fold, the stretch of the sorted transitions `ends` that it holds out."""
        return [slice(*pair) for pair in pairwise(np.searchsorted(ends, self.edges))]

    def held_out(self, copies: int) -> Tensor:
        """(copies, folds + 1, 2): the first row that each fold holds out and the row after its last; then no rows."""
        return self.context.tensor([[*pairwise(self.edges), (0, 0)]] * copies)

    def grams(self, table: Tensor, ends: Indices) -> Tensor:
        """`leave_out` of the Gram matrices of `table`, which is (..., transitions, columns)."""
        return leave_out(torch.stack([table[..., rows, :].mT @ table[..., rows, :] for rows in self.blocks(ends)]))

    def score(self, models: Dynamics, labels: list[str], keep: int = 2) -> list[Candidate]:
        """The `keep` best of `models`, whose leading axes are (labels, folds + 1), with all rows last."""
        models = models.to(self.context.device)
        forecasts = host(roll_confined(models.pick(np.s_[:, :-1]), self.starts))
        log_errors = self.log_errors(forecasts)
        return [
            Candidate(labels[i], models.pick((i, -1)), models.pick(np.s_[i, :-1]), forecasts[i].copy(), log_errors[i])
            for i in np.argsort(mean_loss(log_errors), kind="stable")[:keep].tolist()
        ]


def leave_out(blocks: Tensor) -> Tensor:
    """From one sum for each fold, (folds, ...), the total without each fold and then with all: (folds + 1, ...)."""
    total = blocks.sum(0, keepdim=True)
    return torch.cat([total - blocks, total])


def solve_ridge(gram: Tensor, moments: Tensor, penalties: Tensor) -> Tensor:
    """(gram + diag(penalty))⁻¹ moments for each row of `penalties`, (n, features), on a new first axis.

    `gram` is (folds, ..., features, features). If rounding leaves any fold's matrix indefinite, all their weights are
    zero, which is persistence: the back-test must not vouch for a model that failed.
    """
    weights = []
    for penalty in penalties:
        matrix = gram.clone()
        matrix.diagonal(dim1=-2, dim2=-1).mul_(1 + 1e-15).add_(penalty)
        factor, failed = torch.linalg.cholesky_ex(matrix)
        half = torch.linalg.solve_triangular(factor, moments, upper=False)
        solution = torch.linalg.solve_triangular(factor.mT, half, upper=True)
        weights.append(torch.where((failed > 0).any(0)[..., None, None], 0, solution))
    return torch.stack(weights)


def _usable(context: Context, past: int, horizon: int) -> Indices:
    return np.flatnonzero((context.before >= past) & (context.after >= horizon))


def _origins(usable: Indices, edges: Indices, horizon: int) -> Indices:
    """Origins for each fold whose rollouts stay inside it, or as nearly so as a very short context allows."""
    origins = []
    for first, end in pairwise(edges):
        overhang = np.maximum(first - usable, usable + horizon - end).clip(0)
        inside = usable[overhang == overhang.min()]
        # Golden-ratio jitter keeps the origins from all falling on one phase of a season.
        places = (np.arange(_ORIGINS) + np.arange(_ORIGINS) * 0.618034 % 1) / _ORIGINS
        origins.append(inside[(places * len(inside)).astype(np.intp)])
    return np.stack(origins)

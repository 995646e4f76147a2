"""Forward selection of the few predicted outputs that explain most of the residual."""

from collections.abc import Sequence

import torch
from torch import Tensor

from calibrant_models.surrogate.source import spread_evenly

MAX_SELECTED = 16
MAX_ROWS = 256


def select(features: Tensor, targets: Tensor, first: Sequence[int]) -> tuple[list[int], Tensor]:
    """Columns of features (m, k) for least squares on targets (m, d), and each target's remaining deviation (d,).

    It picks up to m/4 columns, starting with `first`, and keeps the prefix with the least leave-one-out error.
    """
    if len(features) > MAX_ROWS:
        rows = spread_evenly(len(features), MAX_ROWS, features.device)
        features, targets = features[rows], targets[rows]
    count = len(features)
    features, targets = features - features.mean(0), targets - targets.mean(0)
    first = first[: min(3, count // 3)]
    steps = min(max(count // 4, len(first)), MAX_SELECTED, features.shape[1])

    # Everything is kept orthogonal to the chosen columns, and `overlaps` is featuresᵀ·targets in its narrowest form.
    narrow = targets if targets.shape[1] <= count else torch.linalg.qr(targets.T, mode="r").R.T
    overlaps = features.T @ narrow
    lengths = features.square().sum(0)
    # A column that hardly moves in these rows, unlike the rest, would get a weight that explodes when it does move.
    floor = torch.where(lengths > 0.01 * lengths.mean(), 1e-7 * lengths, 1e300)
    picks, directions = [], [features.new_full((count,), count**-0.5)]
    for step in range(steps):
        lengths = torch.linalg.vecdot(features, features, dim=0) + floor
        pick = first[step] if step < len(first) else int((torch.linalg.vecdot(overlaps, overlaps) / lengths).argmax())
        direction = features[:, pick] * lengths[pick].rsqrt()
        loadings = direction @ features
        features.addr_(direction, loadings, alpha=-1)
        overlaps.addr_(loadings, direction @ narrow, alpha=-1)
        picks.append(pick)
        directions.append(direction)

    basis = torch.stack(directions)
    misses = narrow - (basis[:, :, None] * (basis @ narrow)[:, None]).cumsum(0)
    errors = (misses.square().sum(2) / (1 - basis.square().cumsum(0)).square().clamp_min(1e-12)).sum(1)
    kept = len(first) + int(errors[len(first) :].argmin())
    basis = basis[: kept + 1]
    return picks[:kept], (targets - basis.T @ (basis @ targets)).square().mean(0).sqrt()

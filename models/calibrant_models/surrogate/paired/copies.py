"""Rows sent more than once. A copy is no new evidence, and held out from its twin it would show no error."""

import torch
from torch import Tensor

from calibrant_models.surrogate.source import SourceMoments


def originals(inputs: Tensor, outputs: Tensor, source: SourceMoments) -> Tensor:
    """For each row, the index (m,) of the first row that equals it.

    Where source rows repeat too, the data is discrete and how often a row occurs matters, so each is its own original.
    """
    position = torch.arange(len(inputs), device=inputs.device)
    group = _groups(inputs, outputs)
    if _all_differ(group) or not _all_differ(_groups(source.sample_inputs, source.sample_outputs)):
        return position
    return position.scatter_reduce(0, group, position, "amin", include_self=False)[group]


def _groups(inputs: Tensor, outputs: Tensor) -> Tensor:
    group: Tensor = torch.unique(torch.cat([inputs, outputs], 1), dim=0, return_inverse=True)[1]
    return group


def _all_differ(group: Tensor) -> bool:
    return int(group.max()) == len(group) - 1

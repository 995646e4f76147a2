"""Messages that the layer and the served method share."""

import math
from collections.abc import Sequence

_MAX_LISTED = 8


def list_channels(channels: Sequence[int]) -> str:
    listed = ", ".join(map(str, channels[:_MAX_LISTED]))
    rest = f" and {len(channels) - _MAX_LISTED} more" if len(channels) > _MAX_LISTED else ""
    return f"{'channels' if len(channels) > 1 else 'channel'} {listed}{rest} (counting from 0)"


def infeasible(floor: float, best: float, limiting: Sequence[int]) -> str:
    """The best value is rounded down, so that asking for it succeeds."""
    return (
        f"min_fidelity {floor} is infeasible: the best feasible value is {math.floor(best * 1e4) / 1e4:.4f}, "
        f"limited by {list_channels(limiting)}. Lower it, leave it out to get the best, or drop one of those channels."
    )

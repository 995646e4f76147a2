"""Naming rows and outputs in messages."""

from collections.abc import Sequence

LISTED = 10


def listing(noun: str, indices: Sequence[int]) -> str:
    """Such as "row 3" or "rows 0, 4, 9 and 120 more". Indices count from 0."""
    more = f" and {len(indices) - LISTED} more" if len(indices) > LISTED else ""
    return f"{noun}{'s' * (len(indices) > 1)} {', '.join(map(str, indices[:LISTED]))}{more}"

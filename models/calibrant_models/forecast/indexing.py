"""Small array helpers. Row numbers are planned in NumPy on the host, whichever device holds the rows."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from calibrant_models.arrays import Array, Floats, place

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]


def evenly(items: Indices, count: int) -> Indices:
    """At most `count` of `items`, spread over all of them without a fixed stride, which a season could alias."""
    if len(items) <= count:
        return items
    edges = np.linspace(0, len(items), count + 1).astype(np.intp)
    return items[np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def host(array: Array) -> Floats:
    """`array` in NumPy. On a CPU this copies nothing."""
    return np.asarray(place(array, None))


def beside(array: Array, other: Array) -> Array:
    """`array` with the array type and the device of `other`."""
    return place(array, other.device if isinstance(other, torch.Tensor) else None)


def like(array: Array) -> dict[str, Any]:
    """The keywords that make a new array with the element type and the device of `array`."""
    return {"dtype": array.dtype, "device": array.device}

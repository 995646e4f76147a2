"""Code that serves a calibration is written once, and runs on NumPy arrays (CPU) or torch tensors (GPU)."""

from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

# A NumPy array or a torch tensor. Their stubs share no type, so a union would reject `a @ b`.
Array: TypeAlias = Any
Floats: TypeAlias = NDArray[np.float64]


def namespace(array: Array) -> Any:
    """The module whose functions take `array`."""
    return np if isinstance(array, np.ndarray) else torch


def product(left: Array, right: Array) -> Array:
    """`left @ right` for matrices. On one row, NumPy's method takes half the time of its operator."""
    return left.dot(right) if type(left) is np.ndarray else left @ right


def place(array: Array, device: torch.device | None) -> Array:
    """`array` as a tensor on `device`, or as a NumPy array where `device` is None."""
    if isinstance(array, torch.Tensor):
        return array.numpy(force=True) if device is None else array.to(device)
    return array if device is None else torch.from_numpy(np.require(array, requirements=("C", "W"))).to(device)

"""Immutable fitted objects that move between devices and split into JSON and named arrays for storage."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
import torch
from numpy.typing import NDArray

from calibrant_models.arrays import place

_KINDS: dict[str, type["Part"]] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
class Part:
    """A frozen dataclass whose fields are arrays, finite JSON scalars, None, other parts, or tuples of those.

    `class Affine(Part, kind="affine")` can be stored. The kind and the field names are part of the stored format:
    once released, a part may gain fields with defaults, and any other change needs a new kind.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)
        if kind is not None:
            if kind in _KINDS:
                raise TypeError(f"the kind {kind!r} already names {_KINDS[kind].__qualname__}")
            cls.kind = kind
            _KINDS[kind] = cls

    def derived_bytes(self) -> int:
        """The memory that serving adds to the stored arrays', such as a search index."""

        def size(value: Any) -> int:
            if isinstance(value, tuple):
                return sum(map(size, value))
            return value.derived_bytes() if isinstance(value, Part) else 0

        return size(tuple(_fields(self).values()))

    def to(self, device: torch.device | None) -> Self:
        """A copy whose arrays are tensors on `device`, or NumPy arrays where `device` is None."""

        def move(value: Any) -> Any:
            if isinstance(value, Part):
                return value.to(device)
            if isinstance(value, tuple):
                return tuple(map(move, value))
            return place(value, device) if isinstance(value, np.ndarray | torch.Tensor) else value

        return type(self)(**{name: move(value) for name, value in _fields(self).items()})


def pack(part: Part) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Split `part` into a JSON layout and the contiguous arrays that it names."""
    arrays: dict[str, NDArray[Any]] = {}

    def describe(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, Part):
            fields = {name: describe(item, (*path, name)) for name, item in _fields(value).items()}
            return {"kind": value.kind, "fields": fields}
        if isinstance(value, tuple):
            return [describe(item, (*path, str(index))) for index, item in enumerate(value)]
        if isinstance(value, np.ndarray | torch.Tensor):
            name = ".".join(path)
            arrays[name] = np.asarray(place(value, None), order="C")
            return {"array": name}
        return value

    return describe(part, ()), arrays


def unpack(layout: Any, arrays: Mapping[str, NDArray[Any]]) -> Any:
    """The inverse of `pack`, on NumPy arrays. Raises KeyError or TypeError for a kind or field that it lacks."""
    if isinstance(layout, list):
        return tuple(unpack(item, arrays) for item in layout)
    if not isinstance(layout, dict):
        return layout
    if "array" in layout:
        return arrays[layout["array"]]
    return _KINDS[layout["kind"]](**{name: unpack(item, arrays) for name, item in layout["fields"].items()})


def _fields(part: Any) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}

"""Turn a request's array field into checked float64 numbers, or say exactly what is wrong with it."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibrant.columns import match_columns
from calibrant.errors import InvalidRequestError
from calibrant.names import quoted

Floats = NDArray[np.float64]
Names = Sequence[str] | None

_LARGEST = float(np.finfo(np.float32).max)
_LARGEST_SQUARED = _LARGEST**2
_DEEPEST = 8
_FLOAT64 = np.dtype(np.float64)
_JSON_TYPES = {bool: "a boolean", str: "text", list: "a list", dict: "an object", type(None): "null"}


def read_numbers(
    value: Any, field: str, names: Names = None, wanted: Names = None, *, gaps: bool = False
) -> tuple[Floats, Names]:
    """`value` as a non-empty array of any rank within float32's range, and its columns' names if it has any.

    Named columns are put in the order of `wanted`, where that is known. With `gaps`, null and NaN are kept as NaN.
    """
    if type(value) is not np.ndarray:
        if value is None:
            raise InvalidRequestError("missing_field", f"{field} is required: send a list of rows")
        if type(value) is not list:
            raise InvalidRequestError("invalid_array", f"{field} must be a list of rows")
        if value and type(value[0]) is dict:
            value, names = _from_objects(value, field, wanted)
        value = _from_lists(value, field, gaps)
    if value.dtype != _FLOAT64:
        if value.dtype.kind not in "fiu":
            raise InvalidRequestError("invalid_value", f"{field} holds {value.dtype}: send numbers")
        value = value.astype(np.float64)
    if not value.size or not value.ndim:
        raise InvalidRequestError("empty_array", f"{field} is empty: send at least one row of numbers")
    if names is not None:
        value, names = _by_name(value, field, names, wanted)
    # One dot product clears nearly every array; the exact test runs only when it does not.
    if not np.vdot(value, value) < _LARGEST_SQUARED:
        _check_range(value, field, gaps)
    return value, names


def read_rows(value: Any, field: str, shape: tuple[int, ...], names: Names = None, wanted: Names = None) -> Floats:
    """`value` as flat rows (n, size), from rows that are flat or of `shape`, one such row, or one column."""
    array, _ = read_numbers(value, field, names, wanted)
    size = math.prod(shape)
    if array.ndim == 2 and array.shape[1] == size:
        return array
    if array.shape in (shape, (size,)) or array.ndim == size == 1 or (array.ndim > 1 and array.shape[1:] == shape):
        return array.reshape(-1, size)
    if array.ndim > 2:
        problem = f"is nested to shape {array.shape}, but each row must have shape {shape}"
    elif array.ndim == 2:
        problem = f"has {array.shape[1]} values in each row, but {size} are needed"
    else:
        problem = f"is a flat list, which is one row, of {array.size} values, but {size} are needed in each row"
    raise InvalidRequestError("wrong_shape", f"{field} {problem}")


def names_of(value: Any, names: Names) -> Names:
    """The column names that an array field came with."""
    return list(value[0]) if type(value) is list and value and type(value[0]) is dict else names


def is_finite(array: Floats) -> bool:
    return bool(np.vdot(array, array) < math.inf or np.isfinite(array).all())


def _at(field: str, flat_index: int, shape: Sequence[int]) -> str:
    """A position such as `inputs[3][7]`, with its row spelt out."""
    index = np.unravel_index(flat_index, shape)
    return field + "".join(f"[{position}]" for position in index) + (f" (row {index[0]})" if len(index) > 1 else "")


def _from_lists(level: list[Any], field: str, gaps: bool) -> Floats:
    shape = [len(level)]
    while level and type(level[0]) is list and len(shape) < _DEEPEST:
        length = len(level[0])
        for index, item in enumerate(level):
            if type(item) is not list or len(item) != length:
                found = f"has {len(item)} values" if type(item) is list else "is not a list"
                raise InvalidRequestError(
                    "ragged_array",
                    f"{field} is ragged: row {index * shape[0] // len(level)} {found} where row 0 has {length} values; "
                    "give every row the same length",
                )
        shape.append(length)
        level = list(chain.from_iterable(level))
    legal = {float, int, type(None)} if gaps else {float, int}
    if not legal.issuperset(map(type, level)):
        index, item = next(pair for pair in enumerate(level) if type(pair[1]) not in legal)
        found = _JSON_TYPES.get(type(item), "an array")
        remedy = "; null is legal only in a trajectory" if item is None else ""
        raise InvalidRequestError("invalid_value", f"{_at(field, index, shape)} is {found}: send a number{remedy}")
    return np.array(level, np.float64).reshape(shape)


def _from_objects(objects: list[Any], field: str, wanted: Names) -> tuple[list[Any], Names]:
    """Rows given as objects, as lists. Columns that are not wanted are dropped first, since they may hold text."""
    keys = list(objects[0])
    names = keys if wanted is None else [keys[position] for position in match_columns(keys, wanted, field)]
    rows = []
    for index, row in enumerate(objects):
        if type(row) is not dict:
            raise InvalidRequestError("ragged_array", f"{field} row {index} is not an object, as row 0 is")
        try:
            rows.append([row[name] for name in names])
        except KeyError as error:
            raise InvalidRequestError(
                "missing_column", f"{field} row {index} has no column named {quoted(error.args[0])}"
            ) from None
        if wanted is None and len(row) != len(names):
            raise InvalidRequestError("ragged_array", f"{field} row {index} has columns that row 0 lacks")
    return rows, names


def _by_name(array: Floats, field: str, names: Sequence[str], wanted: Names) -> tuple[Floats, Names]:
    if array.ndim == 1 and len(names) == 1:
        array = array[:, None]
    if array.shape[-1] != len(names):
        raise InvalidRequestError(
            "wrong_shape", f"{field} has {array.shape[-1]} values in each row, but {len(names)} column names"
        )
    if wanted is None:
        match_columns(names, names, field)
        return array, names
    if list(names) != list(wanted):
        array = array.take(match_columns(names, wanted, field), axis=-1)
    return array, wanted


def _check_range(array: Floats, field: str, gaps: bool) -> None:
    outside = np.abs(array) > _LARGEST if gaps else ~(np.abs(array) <= _LARGEST)
    if outside.any():
        index = int(outside.argmax())
        raise InvalidRequestError(
            "invalid_value",
            f"{_at(field, index, array.shape)} is {array.flat[index]}: "
            f"send a finite number within float32's range, ±{_LARGEST:.1e}",
        )

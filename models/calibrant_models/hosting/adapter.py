"""How flat float64 rows map onto what a user's own model takes and emits."""

import math
from collections.abc import Collection, Sequence

from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting.network import Dense
from calibrant_models.hosting.source_data import Columns
from calibrant_models.parts import Part

# A declared shape, with None for an axis of any length.
Declared = Sequence[int | None]


class Adapter(Part, kind="model-adapter"):
    """Rows are cast to `dtype` and given `shape`, in which −1 is the batch axis. The model takes `least` to `most` of
    them at a time. Its answer is flattened to `width` columns, and passed through `unwhitening` if there is one.
    """

    dtype: str
    shape: tuple[int, ...]
    least: int
    most: int | None
    width: int
    unwhitening: Dense | None = None


def unusable(message: str) -> InvalidInputError:
    return InvalidInputError("unusable_model", message)


def check_one_tensor(inputs: Collection[object], outputs: Collection[object]) -> None:
    """Refuse a model unless it has one input and one output, given their names."""
    if len(inputs) != 1 or len(outputs) != 1:
        raise unusable(
            f"the model takes {list(inputs)} and returns {list(outputs)}, but must take one tensor and return one: "
            "wrap it in a module that splits its input, joins its outputs, and holds what is fixed, "
            "such as a graph's edges, as buffers"
        )


def adapt(declared: Declared, dtype: str, inputs: Columns, outputs: Columns, unwhitening: Dense | None) -> Adapter:
    """The adapter for a model whose input is `declared`, with or without a leading batch axis."""
    if dtype not in ("float16", "float32", "float64"):
        raise unusable(f"the model's input is {dtype}: export it to take float32 or float64")
    if declared and (row := _arrange(declared[1:], inputs.shape)) is not None:
        shape, batch = (-1, *row), declared[0]
    elif (None not in declared or len(declared) == 1) and (row := _arrange(declared, inputs.shape)) is not None:
        shape, batch = row, 1
    else:
        axes = ", ".join("any" if length is None else str(length) for length in declared)
        raise unusable(
            f"the model takes shape ({axes}), but each row of {inputs.field} has shape {inputs.shape}: "
            "give the data that the model was trained on, with its axes in the model's order"
        )
    return Adapter(dtype=dtype, shape=shape, least=batch or 1, most=batch, width=outputs.width, unwhitening=unwhitening)


def check_answer(shape: tuple[int, ...], rows: int, outputs: Columns) -> None:
    """Refuse an answer of `shape` to `rows` rows that cannot be the outputs. What a graph declares is not trusted."""
    if math.prod(shape) != rows * outputs.width or (
        shape[:1] == (rows,) and _arrange(shape[1:], outputs.shape) is None
    ):
        raise unusable(
            f"the model answers {rows} rows with shape {shape}, but each row of {outputs.field} has shape "
            f"{outputs.shape}: give the data that the model was trained on, with its axes in the model's order"
        )


def _arrange(declared: Declared, given: tuple[int, ...]) -> tuple[int, ...] | None:
    """`declared` with its free axes filled in, if a row of shape `given` reshapes to it without mixing axes up.

    Axes of length 1 do not matter, and either side may be flat. (8, 8, 3) does not fit (3, 8, 8).
    """
    wanted, have = ([length for length in shape if length != 1] for shape in (declared, given))
    if len(declared) == len(given) and all(
        axis in (None, length) for axis, length in zip(declared, given, strict=True)
    ):
        return given
    size = math.prod(given)
    if len(wanted) == len(have):
        free = [length or 1 for axis, length in zip(wanted, have, strict=True) if axis is None]
        if any(axis not in (None, length) for axis, length in zip(wanted, have, strict=True)):
            return None
    elif min(len(wanted), len(have)) <= 1 and wanted.count(None) <= 1:
        free = [size // math.prod(axis or 1 for axis in wanted)]
    else:
        return None
    shape = tuple(free.pop(0) if axis is None else axis for axis in declared)
    return shape if math.prod(shape) == size else None

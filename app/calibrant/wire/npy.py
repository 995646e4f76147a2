"""NumPy's `.npy` and `.npz` as bodies. Nothing is unpickled, and no header can ask for more than the body holds."""

import io
import math
import re
import zipfile
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from calibrant.errors import InvalidRequestError, MalformedRequestError, TooLargeError

_LONGEST_HEADER = 4096
_DIRECTORY_ENTRY = b"PK\1\2"
_FEW_MEMBERS = 32
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, OverflowError)
_NUMBERED = re.compile(r"(\w+)\.([0-9]{1,9})")


def decode_npy(body: bytes, max_values: float = math.inf) -> NDArray[Any]:
    """A read-only view of the array in `body`."""
    prefix = 10 if body[6:7] == b"\1" else 12
    start = prefix + int.from_bytes(body[8:prefix], "little")
    shape, order, dtype = _read_header(body[: min(start, _LONGEST_HEADER)])
    count = math.prod(shape)
    if len(body) - start != count * dtype.itemsize:
        raise MalformedRequestError(
            "malformed_body", f"the .npy data has {len(body) - start:,} bytes, which is not {dtype} of shape {shape}"
        )
    if count > max_values:
        raise too_many_values(max_values)
    return np.ndarray(shape, dtype, body, start, None, order)


def too_many_values(max_values: float) -> InvalidRequestError:
    """Values are counted before they become float64, which can take eight times the room."""
    return InvalidRequestError("too_many_values", f"the body holds more than {max_values:,} values: send less")


def encode_npy(array: NDArray[Any]) -> bytes:
    return b"".join((_write_header(array.shape, array.dtype), np.ascontiguousarray(array).data))


def decode_npz(body: bytes, max_bytes: int, max_values: float = math.inf) -> dict[str, Any]:
    """Members as fields: scalars and names become Python values, and `name.0`, `name.1`, ... one list."""
    fields: dict[str, Any] = {}
    numbered: dict[str, dict[int, Any]] = {}
    members = _read_members(body, max_bytes)
    if sum(array.size for array in members.values() if array.ndim) > max_values:
        raise too_many_values(max_values)
    for name, array in members.items():
        if match := _NUMBERED.fullmatch(name):
            numbered.setdefault(match[1], {})[int(match[2])] = array
        else:
            fields[name] = _as_python(array) if array.ndim == 0 or array.dtype.kind == "U" else array
    for name, arrays in numbered.items():
        if name in fields or max(arrays) != len(arrays) - 1:
            raise MalformedRequestError("malformed_body", f"number the members of {name} from {name}.0, with no gap")
        fields[name] = [arrays[index] for index in range(len(arrays))]
    return fields


def unpacks_within(body: bytes, limit: int) -> bool:
    """Whether `body` is an archive of a few members that hold at most `limit` bytes in all. This is quick to tell."""
    if body.count(_DIRECTORY_ENTRY) > _FEW_MEMBERS:
        return False
    try:
        return sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(body)).infolist()) <= limit
    except _ZIP_ERRORS:
        return False


def encode_npz(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            # A bare ZipInfo has a fixed date, so equal answers are equal bytes.
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), encode_npy(array))
    return buffer.getvalue()


# NumPy evaluates a header as a Python literal, which costs more than a whole prediction. Clients repeat theirs.
@lru_cache(maxsize=256)
def _read_header(header: bytes) -> tuple[tuple[int, ...], Any, np.dtype[Any]]:
    stream = io.BytesIO(header)
    try:
        first = npy_format.read_magic(stream) == (1, 0)
        read = npy_format.read_array_header_1_0 if first else npy_format.read_array_header_2_0
        shape, fortran, dtype = read(stream)
        np.broadcast_to(0.0, shape)
    except Exception as error:  # The literal's parser raises a different error for each kind of damage.
        raise MalformedRequestError("malformed_body", f"the body is not a .npy array: {error}") from None
    if dtype.kind not in "fiubU" or dtype.itemsize == 0:
        raise MalformedRequestError("malformed_body", f"the .npy array holds {dtype}: send real numbers")
    return shape, "F" if fortran else "C", dtype


@lru_cache(maxsize=256)
def _write_header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    stream = io.BytesIO()
    npy_format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def _as_python(array: NDArray[Any]) -> Any:
    if array.dtype.kind == "U":
        points = np.frombuffer(array.astype(array.dtype.newbyteorder("<")).tobytes(), "<u4")
        if array.ndim > 1 or np.any((points > 0x10FFFF) | (points >> 11 == 0xD800 >> 11)):
            raise MalformedRequestError("malformed_body", "a text member must be Unicode: one text, or a list of names")
    return array.tolist()


def _read_members(body: bytes, max_bytes: int) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > max_bytes:
                raise TooLargeError("body_too_large", f"the .npz body unpacks to more than {max_bytes:,} bytes")
            # Only these two methods stop unpacking at the size that was asked for.
            if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
                raise ValueError("write it with numpy.savez or numpy.savez_compressed")
            return {
                member.filename.removesuffix(".npy"): decode_npy(archive.open(member).read(member.file_size))
                for member in members
            }
    except _ZIP_ERRORS as error:
        raise MalformedRequestError("malformed_body", f"the body is not a .npz archive: {error}") from None

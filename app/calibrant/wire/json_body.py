"""JSON bodies. Plain tables of numbers go straight to arrays; anything else stays as Python values."""

import gc
from typing import Any

import numpy as np
import orjson

from calibrant.errors import InvalidRequestError, MalformedRequestError

try:
    import simdjson
except ImportError:  # It has no wheel for the newest Python, where bodies take the general path.
    simdjson = None  # type: ignore[assignment]

_TABLES = frozenset({"inputs", "outputs", "reference_inputs", "trajectory", "history"})
_VALUES_PER_LIST = 8
_MOST_FIELDS = 32


def decode_json(body: bytes, max_values: int) -> dict[str, Any]:
    """The fields of a JSON object."""
    if len(body) > max_values // _VALUES_PER_LIST:
        _check_size(body, max_values)
    return (simdjson and _decode_tables(body)) or decode_object(body)


def decode_object(body: bytes) -> dict[str, Any]:
    # Python 3.11 would collect garbage all through the parse, which holds the GIL four times as long for many rows.
    if collecting := gc.isenabled():
        gc.disable()
    try:
        fields = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 20) : error.pos + 20]
        remedy = "; NaN and Infinity are not JSON numbers" if "NaN" in near or "Infinity" in near else ""
        raise MalformedRequestError("malformed_body", f"the body is not JSON: {error}{remedy}") from None
    finally:
        if collecting:
            gc.enable()
    if not isinstance(fields, dict):
        raise MalformedRequestError("malformed_body", "the body must be a JSON object of fields")
    if len(fields) > _MOST_FIELDS:
        raise InvalidRequestError("unknown_field", f"the body has {len(fields):,} fields, which no request has")
    return fields


def encode_json(value: Any) -> bytes:
    """Arrays must be finite: orjson would write NaN as null."""
    return orjson.dumps(value, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY)


def _check_size(body: bytes, max_values: int) -> None:
    """Parsed values take up to 30 times their text, so they are counted before they are built."""
    max_lists = max_values // _VALUES_PER_LIST
    if _count(body, b",") > max_values or _count(body, b"[") + _count(body, b"{") > max_lists:
        raise InvalidRequestError(
            "too_many_values", f"the body holds more than {max_values:,} values or {max_lists:,} lists: send less"
        )


def _count(body: bytes, character: bytes) -> int:
    if len(body) < 4096:
        return body.count(character)
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == character[0]))


def _decode_tables(body: bytes) -> dict[str, Any] | None:
    """The fields, with tables as arrays, or None if the body needs the general path and its error messages.

    simdjson's buffer flattens ragged and nested rows in silence. Equal row lengths rule out the first, and
    accounting for every opening bracket in the body rules out the second.
    """
    try:
        document: Any = simdjson.Parser().parse(body)
        fields, brackets = {}, 0
        for name in document:
            value = document[name]
            if type(value) is simdjson.Array:
                if name in _TABLES:
                    value = _table(value)
                    brackets += 1 + (len(value) if value.ndim == 2 else 0)
                else:
                    value = value.as_list()
                    brackets += 1
            elif type(value) is simdjson.Object:
                value = value.as_dict()
            fields[name] = value
            if len(fields) > _MOST_FIELDS:  # Each look-up scans the object.
                return None
        return fields if len(fields) == len(document) and brackets == _count(body, b"[") else None
    except (ValueError, TypeError, LookupError, RuntimeError):
        return None


def _table(rows: Any) -> Any:
    values = np.frombuffer(rows.as_buffer(of_type="d"))
    if type(rows[0]) is not simdjson.Array:
        return values
    (width,) = set(map(len, rows))
    return values.reshape(len(rows), width)

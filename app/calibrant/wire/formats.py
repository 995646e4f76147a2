"""The encodings in which a request's fields arrive and a prediction leaves."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.errors import InvalidRequestError
from calibrant.names import quoted
from calibrant.settings import Settings
from calibrant.wire.json_body import decode_json, encode_json
from calibrant.wire.npy import decode_npy, decode_npz, encode_npy, encode_npz, unpacks_within
from calibrant.wire.requests import read_query, read_text
from calibrant.wire.rows import Floats, Names

Headers = list[tuple[bytes, bytes]]

JSON = (b"content-type", b"application/json")
QUICK_BYTES = 2**20
_ROWS_IN_HEADER = 200


@dataclass(slots=True)
class Prediction:
    """`arrays` holds `outputs`, then any of `lower`, `upper` and `paths`."""

    arrays: dict[str, Floats]
    names: Names
    warnings: list[dict[str, Any]]
    unfamiliar_rows: int = 0
    version: int | None = None


class Format:
    """JSON, the default whatever the content type says, so that curl needs no header."""

    def __init__(self, query: bytes) -> None:
        self._query = query

    def decode(self, body: bytes, settings: Settings) -> dict[str, Any]:
        fields = self._fields(body, settings)
        if self._query:
            for name, value in read_query(self._query).items():
                if name in fields:
                    raise InvalidRequestError("repeated_field", f"{quoted(name)} is in both the query and the body")
                fields[name] = value
        return fields

    def is_quick(self, body: bytes) -> bool:
        """Whether decoding takes so little time that it can run on the event loop."""
        return len(body) <= QUICK_BYTES

    def encode(self, prediction: Prediction) -> tuple[Headers, bytes]:
        answer: dict[str, Any] = {**prediction.arrays, "version": prediction.version}
        if prediction.warnings:
            answer["warnings"] = prediction.warnings
        return [JSON], encode_json(answer)

    def _fields(self, body: bytes, settings: Settings) -> dict[str, Any]:
        return decode_json(body, settings.max_values)


class NpyFormat(Format):
    def encode(self, prediction: Prediction) -> tuple[Headers, bytes]:
        if "paths" in prediction.arrays:
            raise InvalidRequestError("invalid_field", "paths do not fit in one .npy array: use JSON or .npz")
        outputs, *bounds = prediction.arrays.values()
        body = encode_npy(np.stack([outputs, *bounds]) if bounds else outputs)
        return _binary_headers(b"application/x-npy", prediction), body

    def _fields(self, body: bytes, settings: Settings) -> dict[str, Any]:
        return {"inputs": decode_npy(body, settings.max_values)}


class NpzFormat(Format):
    def is_quick(self, body: bytes) -> bool:
        return super().is_quick(body) and unpacks_within(body, QUICK_BYTES)

    def encode(self, prediction: Prediction) -> tuple[Headers, bytes]:
        names = {} if prediction.names is None else {"output_names": np.array(prediction.names)}
        return _binary_headers(b"application/x-npz", prediction), encode_npz(prediction.arrays | names)

    def _fields(self, body: bytes, settings: Settings) -> dict[str, Any]:
        fields = decode_npz(body, settings.max_body_bytes, settings.max_values)
        return {name: read_text(name, value) if type(value) is str else value for name, value in fields.items()}


_BINARY = {b"application/x-npy": NpyFormat, b"application/x-npz": NpzFormat}


def choose_format(content_type: bytes, query: bytes) -> Format:
    return _BINARY.get(content_type[:17].lower(), Format)(query)


def _binary_headers(content_type: bytes, prediction: Prediction) -> Headers:
    headers = [(b"content-type", content_type)]
    if prediction.version is not None:
        headers.append((b"calibrant-version", b"%d" % prediction.version))
    if prediction.warnings:
        # Proxies refuse long headers. `json` escapes all but ASCII, as a header needs.
        short = [{**w, "rows": w["rows"][:_ROWS_IN_HEADER]} if "rows" in w else w for w in prediction.warnings]
        headers.append((b"calibrant-warnings", json.dumps(short).encode()))
    return headers

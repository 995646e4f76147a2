"""The Open Inference Protocol's infer request and response, with its binary tensor extension."""

import json
import math
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from calibrant.errors import InvalidRequestError, MalformedRequestError
from calibrant.names import quoted
from calibrant.settings import Settings
from calibrant.wire.formats import JSON, Format, Headers, Prediction
from calibrant.wire.json_body import decode_json, encode_json
from calibrant.wire.npy import too_many_values
from calibrant.wire.requests import Table, read_text, validate
from calibrant.wire.rows import read_numbers

HEADER_LENGTH = b"inference-header-content-length"

_DTYPES = {f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)} | {
    f"{name}{bits}": np.dtype(f"<{code}{bits // 8}")
    for name, code in (("INT", "i"), ("UINT", "u"))
    for bits in (8, 16, 32, 64)
}
# Clients add these of their own accord. Any other unknown parameter is an error, since it may be a misspelt domain.
_CLIENT_PARAMETERS = ("binary_data_output", "priority", "timeout", "content_type", "headers")


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    parameters: dict[str, Any] | None = None


class InputTensor(_Message):
    name: str
    shape: list[NonNegativeInt] = Field(max_length=8)
    datatype: str
    data: Table = None


class OutputTensor(_Message):
    name: str


class InferRequest(_Message):
    id: str | None = None
    inputs: list[InputTensor] = Field(max_length=2)
    outputs: list[OutputTensor] | None = Field(default=None, max_length=4)


class OipFormat(Format):
    """`parameters` holds /predict's other fields. A tensor named `history` is that field; any other is `inputs`.

    The answer depends on what the request asked for, so one object serves one request.
    """

    def __init__(self, query: bytes, model: str, header_length: bytes | None) -> None:
        super().__init__(query)
        self._model, self._header_length = model, header_length

    def encode(self, prediction: Prediction) -> tuple[Headers, bytes]:
        request, tensors, buffers = self._request, [], []
        all_binary = (request.parameters or {}).get("binary_data_output", False)
        for wanted in request.outputs or [OutputTensor(name=name) for name in prediction.arrays]:
            array = prediction.arrays.get(wanted.name)
            if array is None:
                raise InvalidRequestError(
                    "invalid_field", f"there is no output {quoted(wanted.name)}, only {', '.join(prediction.arrays)}"
                )
            tensor: dict[str, Any] = {"name": wanted.name, "shape": array.shape, "datatype": "FP64"}
            if (wanted.parameters or {}).get("binary_data", all_binary):
                buffers.append(np.ascontiguousarray(array, "<f8").data)
                tensor["parameters"] = {"binary_data_size": array.nbytes}
            else:
                tensor["data"] = array.ravel()
            tensors.append(tensor)
        parameters: dict[str, Any] = {} if prediction.version is None else {"version": prediction.version}
        if prediction.warnings:
            parameters["warnings"] = json.dumps(prediction.warnings)  # The protocol allows only scalars here.
        identity = {} if request.id is None else {"id": request.id}
        header = encode_json({"model_name": self._model, **identity, "parameters": parameters, "outputs": tensors})
        if not buffers:
            return [JSON], header
        headers = [(b"content-type", b"application/octet-stream"), (HEADER_LENGTH, b"%d" % len(header))]
        return headers, b"".join([header, *buffers])

    def _fields(self, body: bytes, settings: Settings) -> dict[str, Any]:
        offset = len(body)
        if (length := self._header_length) is not None:
            if not (length.isdigit() and len(length) < 16 and int(length) <= len(body)):
                raise MalformedRequestError("malformed_body", "Inference-Header-Content-Length is not within the body")
            offset = int(length)
        self._request = validate(InferRequest, decode_json(body[:offset], settings.max_values))
        fields = {
            name: read_text(name, value) if type(value) is str else value
            for name, value in (self._request.parameters or {}).items()
            if name not in _CLIENT_PARAMETERS
        }
        if fields.setdefault("model", self._model) != self._model:
            raise InvalidRequestError("invalid_field", "the parameter model differs from the path's: leave it out")
        for tensor in self._request.inputs:
            field = "history" if tensor.name == "history" else "inputs"
            if field in fields:
                raise InvalidRequestError("repeated_field", f"{field} is given twice: send all columns in one tensor")
            fields[field], offset = _read_tensor(tensor, body, offset)
            if fields[field].size > settings.max_values:
                raise too_many_values(settings.max_values)
        if offset != len(body):
            raise MalformedRequestError("malformed_body", f"{len(body) - offset} bytes follow the last tensor")
        return fields


def _read_tensor(tensor: InputTensor, body: bytes, offset: int) -> tuple[Any, int]:
    """The tensor's values, and where the next one's bytes start."""
    name, count, dtype = f"tensor {quoted(tensor.name)}", math.prod(tensor.shape), _DTYPES.get(tensor.datatype)
    if dtype is None:
        raise InvalidRequestError("invalid_value", f"{name} has datatype {quoted(tensor.datatype)}: send FP32 or FP64")
    if count == 0:
        raise InvalidRequestError("empty_array", f"{name} is empty: send at least one row of numbers")
    size = (tensor.parameters or {}).get("binary_data_size")
    if size is None:
        values, _ = read_numbers(tensor.data, f"the data of {name}")
        if values.size != count:
            raise InvalidRequestError("wrong_shape", f"{name} has {values.size} values, but its shape needs {count}")
        return values.reshape(tensor.shape), offset
    end = offset + count * dtype.itemsize
    if size != end - offset or end > len(body):
        raise MalformedRequestError("malformed_body", f"the bytes of {name} do not match its shape and datatype")
    return np.frombuffer(body, dtype, count, offset).reshape(tensor.shape), end

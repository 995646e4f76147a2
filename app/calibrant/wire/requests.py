"""The fields of each request. Arrays pass through here unread, since pydantic is slow on them: see `rows`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema

from calibrant.errors import InvalidRequestError, MalformedRequestError
from calibrant.names import quoted

MAX_VERSION = 2**53
# What pydantic adds to a location to say which of a union's alternatives it tried, such as "constrained-float".
_UNION_TAG = re.compile(r"bool|int|float|str|constrained-\w+|[\w-]+\[.*\]")

_ROW = {"anyOf": [{"type": "number"}, {"type": "array"}, {"type": "object"}]}
Table = Annotated[Any, WithJsonSchema({"type": "array", "items": _ROW})]
ColumnNames = Annotated[list[str], Field(fail_fast=True)]
Version = Annotated[int, Field(ge=1, le=MAX_VERSION)]
ExpectedVersion = Annotated[
    int | None, Field(ge=0, le=MAX_VERSION, description="Write only if this version is active; 0 for a new domain.")
]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class DataRequest(Request):
    model: str = "forecast"
    inputs: Table = Field(
        default=None, description="Rows of inputs or, for a forecast, the external inputs of each step."
    )
    input_names: ColumnNames | None = Field(default=None, description="The columns of `inputs`, to be matched by name.")
    output_names: ColumnNames | None = Field(
        default=None, description="The columns of `outputs`, `trajectory` or `history`."
    )
    time_step: float | str | None = Field(
        default=None, description='The time between states, such as "15 min" or 0.01. It must be the domain\'s.'
    )


class CalibrateRequest(DataRequest):
    domain: str
    outputs: Table = Field(default=None, description="Rows of outputs observed in the domain.")
    reference_inputs: Table = Field(default=None, description="Unlabelled inputs of the domain, for `outputs` alone.")
    trajectory: Table = Field(
        default=None, description="Evenly spaced states, oldest first. null marks a missing value."
    )
    trajectories: Table = Field(default=None, description="Several trajectories of one system.")
    method: str | None = Field(default=None, description="`auto` unless given; `append` keeps the domain's.")
    options: dict[str, Any] | None = None
    append: bool = Field(default=False, description="Add these rows to the domain's, and fit on all of them.")
    expected_version: ExpectedVersion = None


class QueryRequest(DataRequest):
    domain: str | None = Field(default=None, description="Without it, a surrogate answers as the source model.")
    version: Version | None = Field(default=None, description="A retained version, in place of the active one.")
    interval: float | None = Field(
        default=None, gt=0, lt=1, description="The level of `lower` and `upper`, such as 0.9."
    )
    joint: bool = Field(default=False, description="Bounds that hold for all of a row's outputs together.")
    history: Table = Field(default=None, description="Recent states to forecast from, or a batch of such tables.")


class PredictRequest(QueryRequest):
    steps: int | None = Field(default=None, ge=1)
    paths: int = Field(default=0, ge=0, description="How many sample paths to draw.")
    seed: int = Field(default=0, ge=0, lt=2**63)
    inverse: bool = Field(default=False, description="Map white rows back to the domain's units.")


class EvaluateRequest(QueryRequest):
    outputs: Table = Field(default=None, description="The true outputs of `inputs`.")
    trajectory: Table = Field(default=None, description="The states that followed the domain's context, or `history`.")


class RollbackRequest(Request):
    version: Version
    expected_version: ExpectedVersion = None


RequestT = TypeVar("RequestT", bound=BaseModel)


def validate(kind: type[RequestT], fields: dict[str, Any], prefix: str = "") -> RequestT:
    try:
        request: RequestT = kind.__pydantic_validator__.validate_python(fields)
    except ValidationError as error:
        raise explain(error.errors(include_input=False), prefix, kind.model_fields) from None
    return request


def explain(problems: Sequence[Mapping[str, Any]], prefix: str = "", known: Iterable[str] = ()) -> InvalidRequestError:
    """pydantic's first complaint as an error. An unknown field comes first: a typo also makes one go missing."""
    problem = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
    field = prefix + _field(problem)
    if problem["type"] == "extra_forbidden":
        choices = ", ".join(known) or "none"
        return InvalidRequestError("unknown_field", f"{quoted(field)} is not a field here; the fields are: {choices}")
    if problem["type"] == "missing":
        return InvalidRequestError("missing_field", f"{field} is required")
    # Each alternative of a union complains on its own.
    first, *others = dict.fromkeys(each["msg"] for each in problems if _field(each) == _field(problem))
    wanted = ", or ".join([first, *(other.removeprefix("Input should be ") for other in others)])
    return InvalidRequestError("invalid_field", f"{field.rstrip('.')[:80]}: {wanted}")


def _field(problem: Mapping[str, Any]) -> str:
    """The field's dotted name. An unknown one is the user's own text, and may look like a tag."""
    parts = map(str, problem["loc"])
    return ".".join(part for part in parts if problem["type"] == "extra_forbidden" or not _UNION_TAG.fullmatch(part))


@lru_cache(maxsize=1024)
def read_query(query: bytes) -> Mapping[str, Any]:
    """A query string's fields. Names stay text; the rest are JSON values, such as `interval=0.9`."""
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict", max_num_fields=32)
    except ValueError as error:
        raise MalformedRequestError("malformed_query", f"the query string cannot be read: {error}") from None
    fields = {name: read_text(name, text) for name, text in pairs}
    if len(fields) < len(pairs):
        raise MalformedRequestError("malformed_query", "the query string repeats a field: give each once")
    return fields


def read_text(name: str, text: str) -> Any:
    """The value of a field that came as text."""
    if name in ("model", "domain", "method"):
        return text
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text

"""The bodies of JSON answers, as the API documents them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field


class Problem(BaseModel):
    code: str
    message: str


class ErrorAnswer(BaseModel):
    error: Problem


class CalibrateAnswer(BaseModel):
    model: str
    domain: str
    version: int
    method: str = Field(description="The method that ran, which `auto` chose unless one was named.")
    n_samples: int
    diagnostics: dict[str, Any]
    warnings: list[Problem]


class DomainAnswer(CalibrateAnswer):
    options: dict[str, Any]
    input_names: list[str] | None
    output_names: list[str] | None
    outdated: bool = Field(description="Whether it was fitted for other weights, and needs a refit.")
    parameters: dict[str, Any] | None = None


class PredictAnswer(BaseModel):
    outputs: list[Any]
    version: int | None
    lower: list[Any] | None = None
    upper: list[Any] | None = None
    paths: list[Any] | None = None
    warnings: list[Problem] | None = None


class EvaluateAnswer(BaseModel):
    model: str
    domain: str | None
    version: int | None
    n_samples: int
    error: float = Field(description="Root mean square error, in standard deviations of the source or the context.")
    source_error: float = Field(description="The same for the source model or, for a forecast, persistence.")
    rmse_by_output: list[float] = Field(description="In the user's units.")
    source_rmse_by_output: list[float]
    interval: float | None
    coverage: float | None
    warnings: list[dict[str, Any]]


class ModelAnswer(BaseModel):
    name: str
    kind: Literal["surrogate", "encoder", "forecast", "whiten"] | None = None
    fingerprint: str | None = None
    input_shape: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    methods: list[str] = []
    error: str | None = Field(default=None, description="Why the folder's newest content could not be loaded.")


class ModelDetailAnswer(ModelAnswer):
    domains: int


class ModelsAnswer(BaseModel):
    models: list[ModelAnswer]


class VersionAnswer(BaseModel):
    domain: str
    version: int
    created: datetime
    active: bool
    pinned: bool
    outdated: bool
    method: str | None = None
    chosen: str | None = None
    n_samples: int | None = None
    warnings: list[str] = []
    figures: dict[str, float] = {}
    evaluation: dict[str, Any] | None


class DomainsAnswer(BaseModel):
    domains: list[VersionAnswer]
    next_cursor: str | None


class VersionsAnswer(BaseModel):
    versions: list[VersionAnswer]


class ChangeAnswer(BaseModel):
    model: str
    domain: str
    version: int | None = Field(description="The version that was activated, pinned or unpinned.")


class HealthAnswer(BaseModel):
    status: Literal["live", "ready", "degraded"]

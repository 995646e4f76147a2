"""Calibrating a domain, from a request's bytes to a stored version. It blocks, and runs in a thread or a worker."""

import time
from dataclasses import dataclass, replace
from typing import Any

from calibrant.core.catalog import Catalog
from calibrant.devices import CPU
from calibrant.errors import ConflictError, InvalidRequestError
from calibrant.hosted.base import Hosted, as_warnings
from calibrant.names import check_domain_name, quoted
from calibrant.records import Samples, decode_report, decode_samples, encode_fitted, encode_samples
from calibrant.settings import Settings
from calibrant.wire.formats import Format
from calibrant.wire.requests import CalibrateRequest, validate
from calibrant.wire.rows import is_finite
from calibrant_models.arrays import place
from calibrant_models.method import Fit
from calibrant_models.parts import pack
from calibrant_store import Key, NotFoundError, Store, VersionConflictError

# A fit is large past either of these.
_LARGE_VALUES = 500_000
_LARGE_ROWS = 10_000
# Each lost race means that another writer won one, so this bounds only a flood of writers.
_RACES = 200
_HELD_OUT_VALUES = 100_000


class LargeFitError(Exception):
    """The fit would hold up a serving process, and belongs in the worker."""


@dataclass(frozen=True)
class Order:
    """A body to calibrate from or, with `refit`, a domain to fit again. The store applies each `token` once."""

    token: str
    format: Format
    body: bytes = b""
    refit: Key | None = None


@dataclass(frozen=True)
class Outcome:
    """`seconds` is None for a repeated order, which was not fitted again. `fresh` is the store's."""

    answer: dict[str, Any]
    fresh: bool
    seconds: float | None


class Fitter:
    def __init__(self, settings: Settings, catalog: Catalog, store: Store, *, large: bool) -> None:
        self._settings, self._catalog, self._store, self._large = settings, catalog, store, large

    def fulfil(self, order: Order) -> Outcome:
        if order.refit is None:
            request = validate(CalibrateRequest, order.format.decode(order.body, self._settings))
        else:
            request = CalibrateRequest(model=order.refit.model, domain=order.refit.domain, append=True)
        key = Key(request.model, check_domain_name(request.domain))
        model = self._catalog.current(key.model)
        model.check_fields(request)
        for _ in range(_RACES):
            if (version := self._store.replayed(key, order.token)) is not None:
                return self._replay(key, version)
            try:
                return self._attempt(order, request, model, key)
            except VersionConflictError:
                # The writer that won may have been this very order, sent twice.
                if request.expected_version is not None and self._store.replayed(key, order.token) is None:
                    raise
        raise ConflictError("version_conflict", f"other writers keep changing domain {quoted(key.domain)}: retry")

    def _replay(self, key: Key, version: int) -> Outcome:
        try:
            _, record = self._store.record(key, version)
        except NotFoundError:
            raise ConflictError(
                "already_applied", f"this request was applied as version {version}, which is no longer kept"
            ) from None
        return Outcome(describe(key, version, decode_report(record)), fresh=False, seconds=None)

    def _attempt(self, order: Order, request: CalibrateRequest, model: Hosted, key: Key) -> Outcome:
        expected, earlier, requested = request.expected_version, None, {"method": "auto", "options": {}}
        if request.append:
            expected, earlier, requested = self._earlier(key, model, expected)
        if request.method not in (None, requested["method"]):
            requested = {"method": request.method, "options": {}}
        if request.options is not None:
            requested["options"] = request.options
        samples = earlier if earlier is not None and order.refit else model.collect(request, earlier)
        model.check_limit("numbers in the domain's samples", samples.size, "max_values")

        started = time.perf_counter()
        fit = self._fit(model, samples, requested)
        calibration = fit.calibration.to(None)
        seconds = time.perf_counter() - started
        if not all(map(is_finite, (array for array in pack(calibration)[1].values() if array.dtype.kind == "f"))):
            raise InvalidRequestError("not_finite", "the fit is not finite: check the samples for extreme values")

        report = {
            "method": fit.method,
            "n_samples": model.count(samples),
            "diagnostics": fit.diagnostics.model_dump(mode="json"),
            "warnings": as_warnings(fit.warnings),
            "requested": requested,
        }
        if fit.held_out is not None:
            kept = max(1, _HELD_OUT_VALUES // fit.held_out.shape[-1])
            samples = replace(samples, held_out=place(fit.held_out[:kept], None))
        record = encode_fitted(model.fingerprint, calibration, model.profile(samples), samples, report)
        written = self._store.put(
            key, record, encode_samples(samples), _summary(model, report), token=order.token, expected_version=expected
        )
        return Outcome(describe(key, written.version, report), written.fresh, seconds)

    def _earlier(self, key: Key, model: Hosted, expected: int | None) -> tuple[int, Samples | None, dict[str, Any]]:
        """The active version, its samples, and the method and options that it was asked for."""
        pointer, record = self._store.record(key)
        if expected not in (None, pointer.version):
            raise VersionConflictError(f"expected_version is {expected}, but version {pointer.version} is active")
        try:
            rows = self._store.rows(key, pointer.version)
        except NotFoundError:
            raise VersionConflictError(f"version {pointer.version} was replaced while it was being read") from None
        return pointer.version, model.adopt(decode_samples(rows)), decode_report(record)["requested"]

    def _fit(self, model: Hosted, samples: Samples, requested: dict[str, Any]) -> Fit[Any]:
        method = model.methods.get(requested["method"])
        if method is None:
            raise InvalidRequestError(
                "unknown_method",
                f"method {quoted(requested['method'])} is not one of model {model.name}'s: {', '.join(model.methods)}",
            )
        options = validate(method.options, requested["options"], "options.")
        if not self._large and (samples.size > _LARGE_VALUES or model.count(samples) > _LARGE_ROWS):
            raise LargeFitError
        device = model.devices.choose(model.pays_on_gpu(samples)) or CPU
        return method.fit(model.present(samples, device), options)


def describe(key: Key, version: int, report: dict[str, Any]) -> dict[str, Any]:
    """The answer to a calibration."""
    shown = {name: report[name] for name in ("method", "n_samples", "diagnostics", "warnings")}
    return {"model": key.model, "domain": key.domain, "version": version, **shown}


def _summary(model: Hosted, report: dict[str, Any]) -> dict[str, Any]:
    """What listings and metrics show of a version without opening its record."""
    diagnostics = report["diagnostics"]
    return {
        "method": report["method"],
        "chosen": diagnostics["chosen"],
        "n_samples": report["n_samples"],
        "fingerprint": model.fingerprint,
        "warnings": [warning["code"] for warning in report["warnings"]],
        "figures": {name: value for name, value in diagnostics.items() if type(value) in (int, float)},
    }

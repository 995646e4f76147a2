"""Find the model and calibration that a query names."""

import asyncio
from typing import NamedTuple

from calibrant.core.cache import DomainCache
from calibrant.core.catalog import Catalog
from calibrant.errors import ConflictError, InvalidRequestError
from calibrant.hosted.base import Hosted
from calibrant.names import check_domain_name
from calibrant.records import Fitted
from calibrant.wire.formats import Prediction
from calibrant.wire.requests import QueryRequest
from calibrant_store import Key

_STALE = {"code": "stale", "message": "the store cannot be reached, so a newer version of this calibration may exist"}


class Target(NamedTuple):
    """A model and, unless the source model was asked for, one version of a domain."""

    model: Hosted
    key: Key | None = None
    fitted: Fitted | None = None
    version: int | None = None
    stale: bool = False

    def label(self, prediction: Prediction) -> Prediction:
        prediction.version = self.version
        if self.stale:
            prediction.warnings.append(_STALE)
        return prediction


class Targets:
    def __init__(self, catalog: Catalog, cache: DomainCache) -> None:
        self._catalog, self._cache = catalog, cache

    def held(self, request: QueryRequest, arrived: float) -> Target | None:
        """The target if it is at hand. Otherwise `fetch` finds it, or says what is wrong."""
        model = self._catalog.loaded.get(request.model)
        if model is None:
            return None
        if request.domain is None:
            return Target(model) if request.version is None else None
        key = Key(request.model, request.domain)
        lease = self._cache.held((key, request.version), arrived)
        if lease is None or lease.fitted.fingerprint != model.fingerprint:
            return None
        return Target(model, key, lease.fitted, lease.version)

    async def fetch(self, request: QueryRequest, arrived: float) -> Target:
        model = await self.model(request.model)
        if request.domain is None:
            if request.version is not None:
                raise InvalidRequestError("missing_field", "domain is required with version")
            return Target(model)
        key = Key(request.model, check_domain_name(request.domain))
        lease, stale = await self._cache.fetch((key, request.version), arrived)
        target = Target(model, key, lease.fitted, lease.version, stale)
        if lease.fitted.fingerprint != model.fingerprint:
            # Another process may have seen new weights first.
            target = target._replace(model=await asyncio.to_thread(self._catalog.current, key.model))
        if lease.fitted.fingerprint != target.model.fingerprint:
            raise ConflictError(
                "outdated_calibration",
                f"{key} was calibrated for other weights: run `calibrant refit --model {key.model}`, "
                "or calibrate it again",
            )
        return target

    async def model(self, name: str) -> Hosted:
        return self._catalog.loaded.get(name) or await asyncio.to_thread(self._catalog.current, name)

"""Models, and the domains and versions stored for them."""

import asyncio
from typing import Annotated

from fastapi import Path, Query, Response

from calibrant.core.fitter import Order
from calibrant.web.routing import DomainName, ModelName, TheCall, TheService, json_response, new_router, takes
from calibrant.wire.answers import (
    CalibrateAnswer,
    ChangeAnswer,
    DomainAnswer,
    DomainsAnswer,
    ModelDetailAnswer,
    ModelsAnswer,
    VersionsAnswer,
)
from calibrant.wire.json_body import decode_object, encode_json
from calibrant.wire.requests import MAX_VERSION, Request, RollbackRequest, validate

router = new_router("models and domains")

_DOMAIN = "/models/{model}/domains/{domain}"
_VersionQuery = Annotated[int | None, Query(ge=1, le=MAX_VERSION, description="The active version unless given.")]
_VersionPath = Annotated[int, Path(ge=1, le=MAX_VERSION, openapi_examples={"first": {"value": 1}})]


@router.get("/models")
async def list_models(service: TheService) -> ModelsAnswer:
    """The built-in models and those in the models folder."""
    await asyncio.to_thread(service.catalog.scan)
    return ModelsAnswer(models=service.catalog.describe())


@router.get("/models/{model}")
async def show_model(service: TheService, model: ModelName) -> ModelDetailAnswer:
    """A model's shapes, column names and methods, and how many domains it has."""
    await asyncio.to_thread(service.catalog.current, model)
    about = service.catalog.about(model)
    return ModelDetailAnswer(**dict(about), domains=await service.domains.count(model))


@router.get("/models/{model}/domains")
async def list_domains(
    service: TheService,
    model: ModelName,
    cursor: Annotated[str | None, Query(max_length=400, description="The last page's `next_cursor`.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> DomainsAnswer:
    """A page of a model's domains, by name."""
    return await service.domains.page(model, cursor, limit)


@router.get(_DOMAIN, response_model=DomainAnswer)
async def show_domain(
    service: TheService, model: ModelName, domain: DomainName, version: _VersionQuery = None, parameters: bool = False
) -> Response:
    """A calibration's diagnostics and warnings. `parameters=true` adds its fitted arrays."""
    key = await service.domains.key(model, domain)
    body = await service.domains.show(key, version, parameters=parameters)
    service.backlog.admit(body)
    return json_response(body)


@router.get(f"{_DOMAIN}/charts")
async def show_charts(
    service: TheService, call: TheCall, model: ModelName, domain: DomainName, version: _VersionQuery = None
) -> Response:
    """What the page at `/` draws for a calibration."""
    return json_response(await service.domains.charts(await service.domains.key(model, domain), version, call.arrived))


@router.get(f"{_DOMAIN}/versions")
async def list_versions(service: TheService, model: ModelName, domain: DomainName) -> VersionsAnswer:
    """A domain's retained versions, newest first."""
    return VersionsAnswer(versions=await service.domains.versions(await service.domains.key(model, domain)))


@router.put(f"{_DOMAIN}/versions/{{version}}/pin")
async def pin_version(service: TheService, model: ModelName, domain: DomainName, version: _VersionPath) -> ChangeAnswer:
    """Keep a version however many follow it."""
    await service.domains.pin(await service.domains.key(model, domain), version, pinned=True)
    return ChangeAnswer(model=model, domain=domain, version=version)


@router.delete(f"{_DOMAIN}/versions/{{version}}/pin")
async def unpin_version(
    service: TheService, model: ModelName, domain: DomainName, version: _VersionPath
) -> ChangeAnswer:
    """Let a version be dropped when it is old."""
    await service.domains.pin(await service.domains.key(model, domain), version, pinned=False)
    return ChangeAnswer(model=model, domain=domain, version=version)


@router.post(f"{_DOMAIN}/refit", response_model=CalibrateAnswer)
async def refit(service: TheService, call: TheCall, model: ModelName, domain: DomainName) -> Response:
    """Fit the active version's rows, method and options again, for the model's current weights."""
    validate(Request, decode_object(call.body or b"{}"))
    order = Order(call.token(), call.format, refit=await service.domains.key(model, domain))
    return json_response(encode_json(await service.writer.calibrate(order)))


@router.post(f"{_DOMAIN}/rollback", openapi_extra=takes(RollbackRequest, {"first": {"version": 1}}))
async def roll_back(service: TheService, call: TheCall, model: ModelName, domain: DomainName) -> ChangeAnswer:
    """Make a retained version the active one."""
    request = validate(RollbackRequest, decode_object(call.body))
    await service.domains.rollback(await service.domains.key(model, domain), request, call.token())
    return ChangeAnswer(model=model, domain=domain, version=request.version)


@router.delete(_DOMAIN)
async def delete_domain(service: TheService, call: TheCall, model: ModelName, domain: DomainName) -> ChangeAnswer:
    """Remove every version of a domain, with its rows."""
    await service.domains.delete(await service.domains.key(model, domain), call.token())
    return ChangeAnswer(model=model, domain=domain, version=None)

"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from calibrant import page
from calibrant.core.service import Service
from calibrant.errors import NotFoundError, WrongMethodError
from calibrant.faults import translated
from calibrant.settings import Settings
from calibrant.web import data_routes, health_routes, model_routes, oip_routes
from calibrant.web.asgi_front import AsgiFront
from calibrant.web.gate import DOCS_FILES, Gate
from calibrant.web.routing import error_response


def create_app(settings: Settings, *, fit_process: bool = True, shared: Path | None = None) -> AsgiFront:
    """Without `fit_process`, large fits run in a thread. `shared` is a folder where workers pool their metrics."""
    with translated():
        service = Service(settings, fit_process=fit_process, shared=shared)
    gate = Gate(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        async with service.running():
            yield {"service": service, "gate": gate}  # uvicorn hands these to the protocol front.

    # FastAPI's own /docs would run a CDN's script on the origin that is given the key.
    api = FastAPIOffline(
        title="Calibrant",
        summary="Adapt a neural surrogate to a new domain in closed form. The examples work from top to bottom.",
        version=version("calibrant"),
        lifespan=lifespan,
        redoc_url=None,
        static_url=DOCS_FILES,
        swagger_ui_parameters={"validatorUrl": None},
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_such_route},
    )
    api.openapi = partial(_describe, api)  # type: ignore[method-assign]
    api.state.service = service
    for routes in (data_routes, oip_routes, model_routes, health_routes, page):
        api.include_router(routes.router)
    return AsgiFront(service, gate, api)


def _describe(api: FastAPI) -> dict[str, Any]:
    """The front checks keys, so FastAPI has to be told of them for /docs to offer its Authorize button."""
    schema = FastAPI.openapi(api)
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"key": []}, {}]
    return schema


async def _no_such_route(request: Request, refusal: HTTPException) -> Response:
    if refusal.status_code == WrongMethodError.status:
        error = WrongMethodError("wrong_method", f"this route does not take {request.method}: see /docs")
        response = error_response(request.scope["call"], error)
        response.headers.update(refusal.headers or {})
        return response
    return error_response(request.scope["call"], NotFoundError("unknown_route", "there is no such route: see /docs"))

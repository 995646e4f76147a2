"""What the FastAPI routes share: their arguments, and how they document bodies and errors."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel

from calibrant.core.service import Service
from calibrant.web.call import Call
from calibrant.wire.answers import ErrorAnswer
from calibrant.wire.requests import explain


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _call(request: Request) -> Call:
    call: Call = request.scope["call"]
    return call


TheService = Annotated[Service, Depends(_service)]
TheCall = Annotated[Call, Depends(_call)]
ModelName = Annotated[str, Path(openapi_examples={"built in": {"value": "forecast"}})]
DomainName = Annotated[str, Path(openapi_examples={"/calibrate's example": {"value": "example"}})]


def error_response(call: Call, error: Exception) -> Response:
    status, headers, body = call.explain(error)
    return Response(body, status, {name.decode(): value.decode() for name, value in headers})


def json_response(body: bytes) -> Response:
    return Response(body, media_type="application/json")


class _ExplainingRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Any]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                return error_response(request.scope["call"], explain(error.errors()))
            except Exception as error:
                return error_response(request.scope["call"], error)

        return handle_or_explain


def new_router(tag: str, error: type[BaseModel] = ErrorAnswer) -> APIRouter:
    responses: dict[int | str, dict[str, Any]] = {"default": {"model": error, "description": "The cause of a refusal."}}
    return APIRouter(tags=[tag], route_class=_ExplainingRoute, responses=responses)


def takes(request: type[BaseModel], examples: dict[str, Any], *binary_types: str) -> dict[str, Any]:
    """Document a body that the front has read, and that the core decodes more quickly than FastAPI could."""
    schema = request.model_json_schema()
    schema = _inlined(schema, schema.pop("$defs", {}))
    content: dict[str, Any] = {
        "application/json": {"schema": schema, "examples": {name: {"value": body} for name, body in examples.items()}}
    }
    content |= {name: {"schema": {"type": "string", "format": "binary"}} for name in binary_types}
    return {"requestBody": {"required": True, "content": content}}


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {name: _inlined(value, definitions) for name, value in schema.items()}

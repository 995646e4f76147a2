"""The Open Inference Protocol's routes. Each model has one protocol version, 1; a calibration's is a parameter."""

from importlib.metadata import version
from typing import Any, NoReturn

from pydantic import BaseModel

from calibrant.web.routing import ModelName, TheService, new_router, takes
from calibrant.wire.oip import InferRequest


class OipError(BaseModel):
    error: str


router = new_router("Open Inference Protocol", OipError)

_INFER = {"forecast": {"parameters": {"domain": "example", "steps": 8}, "inputs": []}}


@router.get("/v2")
async def server_metadata() -> dict[str, Any]:
    """The server's name, version and extensions."""
    return {"name": "calibrant", "version": version("calibrant"), "extensions": ["binary_tensor_data"]}


@router.get("/v2/health/live")
async def server_live() -> dict[str, bool]:
    """As `/health/live`."""
    return {"live": True}


@router.get("/v2/health/ready")
async def server_ready(service: TheService) -> dict[str, bool]:
    """As `/health/ready`."""
    service.readiness()
    return {"ready": True}


@router.get("/v2/models/{model}")
@router.get("/v2/models/{model}/versions/1", include_in_schema=False)
async def model_metadata(service: TheService, model: ModelName) -> dict[str, Any]:
    """A model's tensors. -1 is a size that the request or the domain sets."""
    about = (await service.targets.model(model)).about
    forecasts = about.kind in ("forecast", "encoder")
    output_shape = about.input_shape if forecasts else about.output_shape
    return {
        "name": about.name,
        "versions": ["1"],
        "platform": f"calibrant_{about.kind}",
        "inputs": [_tensor("history" if forecasts else "inputs", about.input_shape)],
        "outputs": [_tensor("outputs", output_shape)],
    }


@router.get("/v2/models/{model}/ready")
@router.get("/v2/models/{model}/versions/1/ready", include_in_schema=False)
async def model_ready(service: TheService, model: ModelName) -> dict[str, Any]:
    """Whether a model is loaded."""
    return {"name": (await service.targets.model(model)).name, "ready": True}


@router.post("/v2/models/{model}/infer", response_model=dict[str, Any], openapi_extra=takes(InferRequest, _INFER))
async def infer(model: ModelName) -> NoReturn:
    """`/predict`, with its fields other than arrays in `parameters`."""
    raise AssertionError("the front answers this route; it is declared here for the API docs")


def _tensor(name: str, shape: tuple[int, ...] | None) -> dict[str, Any]:
    return {"name": name, "datatype": "FP64", "shape": [-1, *(shape or (-1,))]}

"""/calibrate, /predict and /evaluate. The examples need no installed model, and work in the order shown."""

import asyncio
import math
from typing import NoReturn

from fastapi import Response

from calibrant.core.fitter import Order
from calibrant.web.routing import TheCall, TheService, json_response, new_router, takes
from calibrant.wire.answers import CalibrateAnswer, EvaluateAnswer, PredictAnswer
from calibrant.wire.json_body import encode_json
from calibrant.wire.requests import CalibrateRequest, EvaluateRequest, PredictRequest

router = new_router("calibrate and predict")

_NPY, _NPZ = "application/x-npy", "application/x-npz"
_WAVE = [round(math.sin(step / 2), 4) for step in range(56)]
_ROWS = [[1.0, 2.1], [2.0, 2.9], [3.0, 5.2], [4.0, 4.4], [5.0, 7.3]]

_CALIBRATE = {
    "forecast": {"domain": "example", "trajectory": _WAVE[:48]},
    "whiten": {"model": "whiten", "domain": "example", "inputs": _ROWS},
}
_PREDICT = {
    "forecast": {"domain": "example", "steps": 8, "interval": 0.9},
    "whiten": {"model": "whiten", "domain": "example", "inputs": [[2.5, 3.0]]},
}
_EVALUATE = {"forecast": {"domain": "example", "trajectory": _WAVE[48:], "interval": 0.9}}


@router.post("/calibrate", response_model=CalibrateAnswer, openapi_extra=takes(CalibrateRequest, _CALIBRATE, _NPZ))
async def calibrate(service: TheService, call: TheCall) -> Response:
    """Fit a domain's correction and store it as the active version.

    A surrogate takes `model`, `domain`, `outputs` and, where they are known, `inputs`.
    """
    order = Order(await asyncio.to_thread(call.token), call.format, call.body)
    return json_response(encode_json(await service.writer.calibrate(order)))


@router.post("/predict", response_model=PredictAnswer, openapi_extra=takes(PredictRequest, _PREDICT, _NPY, _NPZ))
async def predict() -> NoReturn:
    """Predict with a domain's calibration, or with the source model if no domain is named.

    A surrogate takes `model`, `domain` and `inputs`. With a `.npy` body, the other fields go in the query string.
    """
    raise AssertionError("the front answers this route; it is declared here for the API docs")


@router.post("/evaluate", response_model=EvaluateAnswer, openapi_extra=takes(EvaluateRequest, _EVALUATE, _NPZ))
async def evaluate(service: TheService, call: TheCall) -> Response:
    """Score a calibration on `inputs` and their true `outputs`, or a forecast on the `trajectory` that followed."""
    return json_response(
        encode_json(await service.evaluator.evaluate(call.format, call.body, record=call.head.may_write))
    )

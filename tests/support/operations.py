"""Calibrations whose effect a test can recognise, for tests that are about what happens around them."""

import uuid

import numpy as np

ROW = np.zeros((1, 4))


def new_domain():
    return uuid.uuid4().hex


def samples(toy, shift, count=16, seed=0):
    """Rows of a domain whose outputs are the toy model's plus `shift`."""
    inputs = toy.draw(count, seed)
    return {"inputs": inputs.tolist(), "outputs": (toy(inputs) + shift).tolist()}


def calibrate(service, toy, domain, shift, *, model="toy", token=None, **fields):
    body = {"model": model, "domain": domain, "method": "residual", **samples(toy, shift), **fields}
    return service.http.post("/calibrate", json=body, headers={"Idempotency-Key": token} if token else {})


def predict(service, domain, *, model="toy", **fields):
    return service.post("/predict", model=model, domain=domain, inputs=ROW, **fields)


def served(service, toy, domain, **fields):
    """The version that answers, the shift that it applies, and its warnings' codes."""
    response = predict(service, domain, **fields)
    assert response.status_code == 200, response.text
    answer = response.json()
    shift = round(float(np.mean(answer["outputs"] - toy(ROW))), 2)
    return answer.get("version"), shift, [warning["code"] for warning in answer.get("warnings", [])]


def version(response):
    assert response.status_code == 200, response.text
    return response.json()["version"]


def refusal(response):
    assert response.status_code != 200, response.text
    return response.status_code, response.json()["error"]["code"]

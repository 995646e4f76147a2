import json

import numpy as np
import pytest
from scipy.linalg import sqrtm

from support.bodies import NPY, NPZ, loaded, npy, npz, refusal


def predict(service, domain, inputs, **fields):
    return np.array(service.ok("/predict", model="toy", domain=domain, inputs=inputs, **fields)["outputs"])


def test_no_domain_is_the_source_model(service, toy):
    answer = service.ok("/predict", model="toy", inputs=toy.draw(5))
    assert set(answer) == {"outputs", "version"} and answer["version"] is None
    np.testing.assert_allclose(answer["outputs"], toy(toy.draw(5)), atol=1e-5)


def test_zca_is_the_published_formula(service, toy, domain, cases):
    outputs, fresh, share, epsilon = cases[1], toy.draw(6, seed=2), 0.2, 0.01
    options = {"standardize": False, "shrink_to": "identity", "shrinkage": share, "epsilon": epsilon}
    answer = service.ok("/calibrate", model="toy", domain=domain, outputs=outputs, method="zca", options=options)
    assert (answer["version"], answer["method"], answer["n_samples"]) == (1, "zca", 32)

    target, identity = np.cov(outputs.T), np.eye(3)
    colour = sqrtm((1 - share) * target + (share * np.trace(target) / 3 + epsilon) * identity)
    white = (toy(fresh) - toy.outputs.mean(0)) @ np.linalg.inv(sqrtm(np.cov(toy.outputs.T) + epsilon * identity))
    np.testing.assert_allclose(predict(service, domain, fresh), outputs.mean(0) + white @ colour, atol=1e-4)

    stored = service.http.get(f"/models/toy/domains/{domain}", params={"parameters": True}).json()
    np.testing.assert_allclose(stored["parameters"]["mu_t"], outputs.mean(0), rtol=1e-12)
    np.testing.assert_allclose(stored["parameters"]["S_t"], colour, rtol=1e-9)
    assert stored["options"] == options and stored["diagnostics"] == answer["diagnostics"]


@pytest.mark.parametrize("method", ["auto", "zca", "diagonal", "bures", "residual"])
def test_every_method_cuts_the_error(service, toy, domain, cases, method):
    service.ok("/calibrate", model="toy", domain=domain, inputs=cases[0], outputs=cases[1], method=method)
    fresh = toy.draw(100, seed=2)
    truth = 1.5 * toy(fresh) + [10, -20, 30]
    assert np.linalg.norm(predict(service, domain, fresh) - truth) < 0.4 * np.linalg.norm(toy(fresh) - truth)


def test_evaluate_agrees_with_predict(service, toy, domain, cases):
    noise = np.random.default_rng(0).normal(0, 0.1, (232, 3))
    service.ok("/calibrate", model="toy", domain=domain, inputs=cases[0], outputs=cases[1] + noise[:32])
    query = {"model": "toy", "domain": domain, "inputs": toy.draw(200, seed=2), "interval": 0.9}
    truth = 1.5 * toy(query["inputs"]) + [10, -20, 30] + noise[32:]
    for joint in (True, False):
        answer = service.ok("/predict", **query, joint=joint)
        score = service.ok("/evaluate", **query, joint=joint, outputs=truth)
        inside = (answer["lower"] <= truth) & (truth <= answer["upper"])
        assert score["coverage"] == pytest.approx((inside.all(1) if joint else inside).mean())
        assert score["coverage"] > 0.75
    scale = toy.outputs.std(0, ddof=1)
    assert score["error"] == pytest.approx(np.sqrt(np.mean(((answer["outputs"] - truth) / scale) ** 2)), rel=1e-3)
    np.testing.assert_allclose(
        score["source_rmse_by_output"], np.sqrt(np.mean((toy(query["inputs"]) - truth) ** 2, 0)), rtol=1e-4
    )
    (listed,) = service.http.get(f"/models/toy/domains/{domain}/versions").json()["versions"]
    assert listed["evaluation"]["error"] == score["error"]


def test_outputs_alone_give_no_interval(service, domain, cases):
    assert service.ok("/calibrate", model="toy", domain=domain, outputs=cases[1])["warnings"]
    response = service.post("/predict", model="toy", domain=domain, inputs=cases[0], interval=0.9)
    assert "inputs" in refusal(response, 422)


@pytest.mark.parametrize("method", ["auto", "zca"])
def test_append_equals_calibrating_at_once(service, domain, cases, method):
    inputs, outputs = cases
    service.ok("/calibrate", model="toy", domain=f"{domain}-all", inputs=inputs, outputs=outputs, method=method)
    service.ok("/calibrate", model="toy", domain=domain, inputs=inputs[:31], outputs=outputs[:31], method=method)
    answer = service.ok("/calibrate", model="toy", domain=domain, inputs=inputs[31], outputs=outputs[31], append=True)
    assert (answer["version"], answer["n_samples"]) == (2, 32)
    np.testing.assert_array_equal(predict(service, domain, inputs), predict(service, f"{domain}-all", inputs))
    unpaired = service.post("/calibrate", model="toy", domain=domain, outputs=outputs, append=True)
    assert "with inputs" in refusal(unpaired, 422)


def test_columns_match_by_name(service, domain, cases):
    inputs, outputs = cases
    service.ok("/calibrate", model="toy", domain=f"{domain}-plain", inputs=inputs, outputs=outputs)
    objects = [{"X3": d, "note": "text", "x1": b, "x0": a, " x2": c} for a, b, c, d in inputs.tolist()]
    named = {"outputs": outputs[:, ::-1], "output_names": ["Y2", "y1", "y0"]}
    service.ok("/calibrate", model="toy", domain=domain, inputs=objects, **named)
    np.testing.assert_array_equal(predict(service, domain, objects), predict(service, f"{domain}-plain", inputs))
    for names, cause in ((["x0", "x1", "x2", "z"], "named 'x3'"), (["x0", "x1", "X1", "x3"], "'x1' twice")):
        assert cause in refusal(service.post("/predict", model="toy", inputs=inputs, input_names=names), 422)


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "i2"])
def test_binary_bodies_give_the_json_answer(service, domain, cases, dtype):
    body = npz(np.savez_compressed, model="toy", domain=domain, inputs=cases[0], outputs=cases[1], options="{}")
    assert service.http.post("/calibrate", content=body, headers=NPZ).json()["n_samples"] == 32
    query, inputs = {"model": "toy", "domain": domain}, np.asfortranarray(cases[0].astype(dtype))
    expected = service.ok("/predict", **query, inputs=inputs, interval=0.8)
    arrays = [expected[name] for name in ("outputs", "lower", "upper")]

    response = service.http.post("/predict", params=query, content=npy(inputs), headers=NPY)
    assert (response.headers["content-type"], response.headers["calibrant-version"]) == ("application/x-npy", "1")
    np.testing.assert_array_equal(loaded(response), arrays[0])
    response = service.http.post("/predict", params=query | {"interval": 0.8}, content=npy(inputs), headers=NPY)
    np.testing.assert_array_equal(loaded(response), arrays)
    archive = loaded(service.http.post("/predict", content=npz(**query, inputs=inputs, interval=0.8), headers=NPZ))
    np.testing.assert_array_equal([archive["outputs"], archive["lower"], archive["upper"]], arrays)
    assert archive["output_names"].tolist() == ["y0", "y1", "y2"]


def test_unfamiliar_rows_are_named_in_every_format(service, domain, cases):
    service.ok("/calibrate", model="toy", domain=domain, inputs=cases[0], outputs=cases[1])
    query, inputs = {"model": "toy", "domain": domain}, np.array([[0, 0, 0, 0], [30, -30, 30, 30], [0.1, 0, 0, 0]])
    (warning,) = service.ok("/predict", **query, inputs=inputs)["warnings"]
    assert (warning["code"], warning["rows"]) == ("extrapolation", [1])
    response = service.http.post("/predict", params=query, content=npy(inputs), headers=NPY)
    assert json.loads(response.headers["calibrant-warnings"]) == [warning]


def test_tensor_rows_may_be_nested_or_flat(service, domain):
    inputs = np.random.default_rng(0).normal(size=(16, 2, 3))
    source = np.array(service.ok("/predict", model="field", inputs=inputs)["outputs"])
    assert source.shape == (16, 2, 2)
    service.ok("/calibrate", model="field", domain=domain, inputs=inputs.reshape(16, 6), outputs=source + 2)
    one = service.ok("/predict", model="field", domain=domain, inputs=inputs[3])["outputs"]
    np.testing.assert_allclose(one, source[3:4] + 2, atol=1e-4)
    assert "(2, 3)" in refusal(service.post("/predict", model="field", inputs=inputs.swapaxes(1, 2)), 422)


def test_large_requests_leave_the_loop_and_the_process(service, toy, domain):
    inputs = toy.draw(30_000)
    body = npz(model="toy", domain=domain, inputs=inputs, outputs=toy(inputs) + 1)
    assert service.http.post("/calibrate", content=body, headers=NPZ).json()["n_samples"] == 30_000
    np.testing.assert_allclose(predict(service, domain, inputs), toy(inputs) + 1, atol=1e-3)
    body = npz(model="toy", domain=domain, outputs=toy(inputs), method="residual")
    assert "inputs" in refusal(service.http.post("/calibrate", content=body, headers=NPZ), 422)

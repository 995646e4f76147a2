import numpy as np
import pytest

from support.bodies import NPY, NPZ, npy, npz, refusal

ROW = [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"inputs": [[1, 2, 3]]}, 422, "3 values in each row, but 4"),
        ({"inputs": [*ROW, *ROW]}, 422, "flat list"),
        ({"inputs": [ROW, [1, 2, 3], [*ROW, 5]]}, 422, "row 1 has 3 values"),
        ({"inputs": [ROW, 1]}, 422, "row 1 is not a list"),
        ({"inputs": [[[1], [2], [3], [4]]]}, 422, "nested"),
        ({"inputs": [ROW, [1, [2], 3, 4]]}, 422, "inputs[1][1] (row 1) is a list"),
        ({"inputs": [ROW, [1, 2, True, 4]]}, 422, "inputs[1][2] (row 1) is a boolean"),
        ({"inputs": [[1, None, 3, 4]]}, 422, "is null"),
        ({"inputs": [[1, "2", 3, 4]]}, 422, "is text"),
        ({"inputs": [ROW, [1e39, 2, 3, 4]]}, 422, "inputs[1][0] (row 1) is 1e+39"),
        ({"inputs": [[10**40, 2, 3, 4]]}, 422, "float32"),
        ({"inputs": [[float("nan"), 2, 3, 4]]}, 400, "NaN"),
        ({"inputs": [[3e38, -3e38, 3e38, -3e38]]}, 422, "row 0 of the answer is not finite"),
        ({"inputs": []}, 422, "empty"),
        ({"inputs": [[]]}, 422, "empty"),
        ({"inputs": 4}, 422, "list of rows"),
        ({}, 422, "inputs is required"),
        ({"inputs": ROW, "domian": "a"}, 422, "'domian' is not a field"),
        ({"inputs": ROW, "domain": "never-calibrated"}, 404, "never-calibrated"),
        ({"inputs": ROW, "domain": ""}, 422, "not a legal name"),
        ({"inputs": ROW, "domain": 7}, 422, "domain"),
        ({"inputs": ROW, "model": "absent"}, 404, "absent"),
        ({"inputs": ROW, "model": "../toy"}, 422, "not a legal name"),
        ({"inputs": ROW, "version": 1}, 422, "domain is required"),
        ({"inputs": ROW, "interval": 0.9}, 422, "needs a domain"),
        ({"inputs": ROW, "interval": 90}, 422, "less than 1"),
        ({"inputs": ROW, "joint": True}, 422, "needs interval"),
        ({"inputs": ROW, "steps": 3}, 422, "steps does not apply"),
        ({"inputs": ROW, "time_step": [1]}, 422, "time_step: Input should be a valid number, or a valid string"),
        ({"model": "forecast", "steps": 3}, 422, "domain is required"),
    ],
)
def test_a_bad_prediction_names_its_cause(service, fields, status, cause):
    assert cause in refusal(service.post("/predict", **{"model": "toy", **fields}), status)


@pytest.mark.parametrize("path", ["/predict", "/calibrate", "/evaluate"])
@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"", {}),
        (b"[1]", {}),
        (b'{"model": "\xff"}', {}),
        (b"[" * 100_000, {}),
        (npy(np.ones((2, 4)))[:-1], NPY),
        (npy(np.array([{}], object)), NPY),
        (npy(np.ones((2, 4), complex)), NPY),
        (npz(inputs=np.ones(4))[:-30], NPZ),
    ],
    ids=["empty", "list", "not utf-8", "deep", "cut npy", "pickle", "complex", "cut npz"],
)
def test_a_malformed_body_is_400(service, path, body, headers):
    assert "malformed_body" in refusal(service.http.post(path, content=body, headers=headers), 400)


@pytest.mark.parametrize("array", [np.full((1, 4), np.nan), np.ones((1, 4), bool), np.ones((0, 4)), np.float64(1)])
def test_binary_values_are_checked_too(service, array):
    assert "inputs" in refusal(service.http.post("/predict?model=toy", content=npy(array), headers=NPY), 422)


def test_a_refused_calibration_changes_nothing(service, domain, cases):
    inputs, outputs = cases
    good = {"model": "toy", "domain": domain, "inputs": inputs, "outputs": outputs}
    service.ok("/calibrate", **good)
    before = service.post("/predict", model="toy", domain=domain, inputs=inputs).content
    for fields, status, cause in [
        ({"inputs": inputs[:-1]}, 422, "31 rows but outputs has 32"),
        ({"inputs": inputs[:1], "outputs": outputs[:1], "method": "zca"}, 422, "rows"),
        ({"outputs": None}, 422, "outputs is required"),
        ({"method": "adam"}, 422, "zca"),
        ({"method": "zca", "options": {"shrinkage": 2}}, 422, "shrinkage: Input should be less than or equal to 1, or"),
        (
            {"method": "zca", "options": {"shrinkage": "0,1"}},
            422,
            "shrinkage: Input should be a valid number, or 'auto'",
        ),
        ({"method": "zca", "options": {"float": 1}}, 422, "'options.float' is not a field"),
        ({"method": "zca", "options": {"epsilom": 1}}, 422, "options.epsilom"),
        ({"trajectory": outputs}, 422, "trajectory does not apply"),
        ({"expected_version": 0}, 409, "version_conflict"),
        ({"expected_version": 2, "append": True}, 409, "version_conflict"),
        ({"domain": "a/b"}, 422, "not a legal name"),
        ({"domain": "never-calibrated", "append": True}, 404, "never-calibrated"),
    ]:
        assert cause in refusal(service.post("/calibrate", **good | fields), status)
    assert service.post("/predict", model="toy", domain=domain, inputs=inputs).content == before
    assert len(service.http.get(f"/models/toy/domains/{domain}/versions").json()["versions"]) == 1


def test_routing_errors_have_the_same_body(service):
    assert "unknown_route" in refusal(service.http.get("/nothing"), 404)
    assert "wrong_method" in refusal(service.http.get("/predict"), 405)
    assert "limit" in refusal(service.http.get("/models/toy/domains?limit=0"), 422)
    assert "absent" in refusal(service.http.get("/models/absent/domains"), 404)
    assert "both" in refusal(service.post("/predict?model=toy", model="toy", inputs=ROW), 422)
    assert "repeats" in refusal(service.post("/predict?model=toy&model=field", inputs=ROW), 400)


def test_curls_default_content_type_is_read_as_json(service):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    response = service.http.post("/predict", content=b'{"model": "toy", "inputs": [1, 2, 3, 4]}', headers=headers)
    assert response.content == service.post("/predict", model="toy", inputs=[ROW]).content


def test_an_error_is_logged_under_its_request_id(service, domain):
    response = service.http.post("/predict", content=b"{", headers={"X-Request-Id": domain})
    assert response.headers["x-request-id"] == domain
    (line,) = [line for line in service.log.read_text().splitlines() if f'"request_id":"{domain}"' in line]
    assert '"code":"malformed_body"' in line
    hostile = service.http.post("/predict", content=b"{", headers={"X-Request-Id": '"} {"level": "error'})
    assert '"' not in hostile.headers["x-request-id"]

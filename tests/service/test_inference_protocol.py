import json

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException


@pytest.fixture
def triton(service):
    with InferenceServerClient(f"127.0.0.1:{service.port}") as client:
        yield client


def tensor(array, name="inputs", binary=True):
    return InferInput(name, array.shape, f"FP{8 * array.itemsize}").set_data_from_numpy(array, binary_data=binary)


def test_health_and_metadata(triton):
    assert triton.is_server_live() and triton.is_server_ready()
    assert triton.is_model_ready("toy") and triton.is_model_ready("toy", "1") and not triton.is_model_ready("absent")
    assert "binary_tensor_data" in triton.get_server_metadata()["extensions"]
    assert triton.get_model_metadata("field")["inputs"] == [{"name": "inputs", "datatype": "FP64", "shape": [-1, 2, 3]}]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_infer_is_predict(service, triton, domain, cases, binary, dtype):
    service.ok("/calibrate", model="toy", domain=domain, inputs=cases[0], outputs=cases[1])
    inputs, parameters = np.vstack([cases[0][:3], [40] * 4]).astype(dtype), {"domain": domain, "interval": 0.9}
    expected = service.ok("/predict", model="toy", inputs=inputs, **parameters)
    wanted = [InferRequestedOutput("upper", binary_data=binary), InferRequestedOutput("outputs", binary_data=False)]
    for outputs, version in ((None, ""), (wanted, "1")):
        result = triton.infer(
            "toy", [tensor(inputs, binary=binary)], version, outputs, request_id="r1", parameters=parameters
        )
        np.testing.assert_array_equal(result.as_numpy("outputs"), expected["outputs"])
        np.testing.assert_array_equal(result.as_numpy("upper"), expected["upper"])
        answer = result.get_response()
        assert (answer["id"], answer["parameters"]["version"]) == ("r1", 1)
        assert json.loads(answer["parameters"]["warnings"]) == expected["warnings"]


def test_a_forecast_takes_history(service, triton, domain):
    series = np.sin(np.arange(200) / 3.7)[:, None]
    service.ok("/calibrate", domain=domain, trajectory=series[:150])
    result = triton.infer("forecast", [tensor(series[:190], "history")], parameters={"domain": domain, "steps": 10})
    np.testing.assert_allclose(result.as_numpy("outputs"), series[190:], atol=0.05)


@pytest.mark.parametrize(
    ("width", "parameters", "status", "cause"),
    [(3, {}, "422", "4 are needed"), (4, {"domain": "never"}, "404", "never"), (4, {"domian": "a"}, "422", "domian")],
)
def test_errors_reach_the_client(triton, width, parameters, status, cause):
    with pytest.raises(InferenceServerException, match=cause) as raised:
        triton.infer("toy", [tensor(np.ones((1, width)))], parameters=parameters)
    assert raised.value.status() == status

"""What every surrogate method promises."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from calibrant_models.errors import InvalidInputError
from calibrant_models.parts import pack
from calibrant_models.surrogate import METHODS
from support.surrogates import Hosted, grid_cases, grid_system, linear_system, rms, tensor

USES = [(method, paired) for method in METHODS for paired in (True, False) if paired or method != "residual"]
every_use = pytest.mark.parametrize(("method", "paired"), USES)


@every_use
def test_units_and_offsets_do_not_matter(method, paired):
    hosted, cases, random = grid_system(), grid_cases((6,)), np.random.default_rng(0)
    x_unit, y_unit = 10 ** random.uniform(-4, 4, 45), 10 ** random.uniform(-4, 4, 101)
    x_zero, y_zero = 30 * random.normal(size=45), 30 * random.normal(size=101)

    def x(inputs):
        return (inputs + x_zero) * x_unit

    def y(outputs):
        return (outputs + y_zero) * y_unit

    other = Hosted(lambda rows: y(hosted.model(rows / x_unit - x_zero)), x(hosted.inputs), y(hosted.outputs))
    inputs, outputs = cases.inputs[:24], cases.outputs[:24]
    first = hosted.calibrate(outputs, inputs if paired else None, method)(cases.inputs)
    second = other.calibrate(y(outputs), x(inputs) if paired else None, method)(x(cases.inputs))
    assert rms((second / y_unit - y_zero - first) / hosted.scale) < 1e-5


@every_use
def test_fits_repeat_exactly_and_serving_leaves_its_arguments_alone(method, paired):
    hosted, cases = grid_system(), grid_cases((6,))
    fits = [hosted.calibrate(cases.outputs[:9], cases.inputs[:9] if paired else None, method) for _ in range(2)]
    inputs, predictions = cases.inputs.copy(), hosted.model(cases.inputs)
    inputs.flags.writeable = predictions.flags.writeable = False
    first, second = (each.correction.apply(inputs, predictions)[0] for each in fits)
    np.testing.assert_array_equal(first, second)
    on_tensors = fits[0].correction.to(torch.device("cpu")).apply(tensor(inputs), tensor(predictions))[0]
    np.testing.assert_allclose(on_tensors.numpy(), first, atol=1e-8)


@every_use
@pytest.mark.parametrize("case", ["fewest rows", "identical rows", "scalar", "constant source", "huge"])
def test_degenerate_data_gives_finite_answers(method, paired, case):
    hosted = linear_system(*((1, 1) if case == "scalar" else (6, 4)), rows=100)
    if case == "constant source":
        hosted = Hosted(lambda x: np.zeros((len(x), 4)), hosted.inputs)
    count = 2 if case == "fewest rows" and (paired or method != "auto") else 8
    inputs = hosted.inputs[[0] * (count - paired) + [1] * paired if case == "identical rows" else slice(count)]
    outputs = (hosted.model(inputs) + 2 + inputs[:, :1]) * (1e30 if case == "huge" else 1)
    calibrated = hosted.calibrate(outputs, inputs if paired else None, method)
    assert rms(calibrated(inputs).mean(0) - outputs.mean(0)) < rms(outputs - hosted.model(inputs)) * 1.5
    assert all(np.isfinite(array).all() for array in pack(calibrated.fit.calibration)[1].values())


@every_use
def test_one_row_is_refused(method, paired):
    hosted = linear_system()
    with pytest.raises(InvalidInputError, match="at least"):
        hosted.calibrate(hosted.outputs[:1], hosted.inputs[:1] if paired else None, method)


@pytest.mark.parametrize("method", ["auto", "zca"])
def test_bounds_need_inputs(method):
    hosted = linear_system()
    with pytest.raises(InvalidInputError, match="Inputs are needed"):
        hosted.calibrate(hosted.outputs[:9] + 5, method=method).bounds(hosted.inputs)


def test_residual_needs_inputs():
    hosted = linear_system()
    with pytest.raises(InvalidInputError, match="Send inputs"):
        hosted.calibrate(hosted.outputs, method="residual")


class LargestTensor(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for each in result if isinstance(result, tuple | list) else [result]:
            if isinstance(each, torch.Tensor):
                self.values = max(self.values, each.numel())
        return result


@pytest.mark.parametrize(("method", "paired"), [("auto", True), ("auto", False), ("bures", False)])
def test_a_field_needs_no_square_matrix(method, paired):
    random, place = np.random.default_rng(0), np.linspace(0, 1, 8192)
    modes = np.cos(np.pi * np.arange(1, 5)[:, None] * place)
    inputs, fresh = random.normal(size=(12, 4)), random.normal(size=(20, 4))

    def shifted(x):
        return x @ modes + (6 + x[:, :1]) * np.exp(-(((place - 0.3) / 0.05) ** 2))

    with LargestTensor() as largest:
        hosted = Hosted(lambda x: x @ modes, random.normal(size=(60, 4)))
        calibrated = hosted.calibrate(shifted(inputs), inputs if paired else None, method)
    assert largest.values < 200 * len(place)
    frozen = rms((hosted.model(fresh) - shifted(fresh)) / hosted.scale)
    assert calibrated.error(fresh, shifted(fresh)) < frozen * (0.01 if paired else 0.6)


@pytest.mark.parametrize("paired", [True, False])
def test_many_rows_need_no_square_matrix_and_no_more_storage(paired):
    hosted, inputs = linear_system(), np.random.default_rng(1).normal(size=(100_000, 6))
    outputs = 1.5 * hosted.model(inputs) + 1
    with LargestTensor() as largest:
        calibrated = hosted.calibrate(outputs, inputs if paired else None)
    assert largest.values < 50 * len(inputs)
    assert sum(array.size for array in pack(calibrated.fit.calibration)[1].values()) < 1000
    assert calibrated.error(inputs[:99], outputs[:99]) < (1e-6 if paired else 0.15)


@pytest.mark.gpu
@every_use
@pytest.mark.parametrize("count", [8, 32, 600])
def test_cuda_fits_and_serves_as_the_cpu_does(method, paired, count):
    hosted, cases, cuda = grid_system(), grid_cases((6,), 800), torch.device("cuda")
    inputs, outputs, fresh = cases.inputs[:count], cases.outputs[:count].copy(), cases.inputs[600:]
    outputs[:, 3] = np.minimum(outputs[:, 3], np.median(outputs[:, 3]))
    outputs[count // 2] = hosted.model(inputs)[count // 2]
    given = {"inputs": inputs} if paired else {"reference": fresh}
    on_cpu, on_gpu = (hosted.calibrate(outputs, method=method, device=device, **given) for device in ("cpu", "cuda"))
    assert rms((on_gpu(fresh) - on_cpu(fresh)) / hosted.scale) < 1e-4

    correction, rows = on_gpu.correction.to(cuda), (tensor(fresh).to(cuda), tensor(hosted.model(fresh)).to(cuda))
    served = correction.apply(*rows)[0]
    np.testing.assert_allclose(served.cpu(), on_gpu(fresh), atol=1e-7)
    if paired:
        upper = correction.bounds(*rows, served, 0.9, True)[1]
        np.testing.assert_allclose(upper.cpu(), on_gpu.bounds(fresh, joint=True)[1], atol=1e-7)

"""`auto` with outputs only: the gate, the local estimate, and changed inputs."""

import numpy as np
import pytest
from scipy.signal import lfilter

from calibrant_models.errors import InvalidInputError
from support.surrogates import Hosted, flow_column, grid_cases, grid_system, linear_system, rms


def ordered(random, shape):
    return lfilter([0.19**0.5], [1, -0.9], random.normal(size=(shape[0] + 50, shape[1])), axis=0)[50:]


def independent(random, shape):
    return random.normal(size=shape)


@pytest.mark.parametrize("count", [8, 32, 128])
@pytest.mark.parametrize(
    ("draw", "skew", "width"),
    [(ordered, False, 5), (ordered, False, 1), (independent, True, 5), (ordered, True, 1), (independent, False, 1)],
)
def test_the_gate_stays_shut_when_nothing_has_shifted(count, draw, skew, width):
    random, plain = np.random.default_rng(count), linear_system(outputs=width)
    hosted = Hosted(lambda x: np.exp(plain.model(x)) if skew else plain.model(x), random.normal(size=(256, 6)))
    chosen = [hosted.calibrate(hosted.model(draw(random, (count, 6)))).diagnostics.chosen for _ in range(20)]
    assert chosen.count("source") >= 19


@pytest.mark.parametrize(
    ("count", "offset", "gain"), [(8, 3.0, 1.0), (16, 0.0, 8.0), (32, 1.0, 1.0), (128, 0.0, 2.0), (200, 0.0, 0.4)]
)
@pytest.mark.parametrize("width", [1, 5])
def test_a_real_shift_opens_the_gate_and_is_mostly_removed(count, offset, gain, width):
    hosted, inputs = linear_system(outputs=width), np.random.default_rng(3).normal(size=(count + 200, 6))
    mean = hosted.outputs.mean(0)
    outputs = mean + (hosted.model(inputs) - mean) * gain + offset * hosted.scale
    frozen = rms((hosted.model(inputs) - outputs) / hosted.scale)
    assert hosted.calibrate(outputs[:count]).error(inputs[count:], outputs[count:]) < 0.4 * frozen


def test_a_large_pure_offset_gets_no_slope():
    hosted, inputs = linear_system(), np.random.default_rng(1).normal(size=(64, 6))
    calibrated = hosted.calibrate(hosted.model(inputs) + np.array([50, 0, 0, 0]))
    assert (calibrated(inputs) - hosted.model(inputs)).std(0).max() < 1e-9


@pytest.mark.parametrize("count", [8, 32])
def test_an_outage_is_estimated_better_than_by_zca(count):
    hosted, ratios = grid_system(), []
    for line in (6, 19, 28):
        outputs, fresh = grid_cases((line,)).outputs[:count], grid_cases((line,), seed=2)
        auto, zca = hosted.calibrate(outputs), hosted.calibrate(outputs, method="zca")
        ratios.append(auto.error(fresh.inputs, fresh.outputs) / zca.error(fresh.inputs, fresh.outputs))
        assert auto.diagnostics.pinned_outputs == [flow_column(line)]
        assert not auto(fresh.inputs)[:, flow_column(line)].any()
    assert np.mean(ratios) < 0.9


def test_changed_inputs_are_named_as_a_cause_and_noticed_when_serving():
    loaded = grid_cases(load=(1.04, 1.56))
    calibrated = grid_system().calibrate(loaded.outputs[:32])
    assert "reference_inputs" in calibrated.warnings["input_shift_ambiguous"]
    assert calibrated.flagged(loaded.inputs) >= 0.9
    assert calibrated.flagged(grid_cases().inputs) <= 0.05


@pytest.mark.parametrize("references", [1, 16, 150])
@pytest.mark.parametrize("load", [(1.0, 1.4), (0.5, 1.5), (1.1, 1.2)])
def test_reference_inputs_leave_a_pure_input_shift_to_the_source_model(references, load):
    cases = grid_cases(load=load)
    calibrated = grid_system().calibrate(cases.outputs[:32], reference=cases.inputs[-references:])
    assert (calibrated.diagnostics.chosen, calibrated.warnings) == ("source", {})


def test_reference_inputs_separate_an_outage_from_a_load_shift():
    cases = grid_cases((6,), load=(1.0, 1.4))
    informed = grid_system().calibrate(cases.outputs[:32], reference=cases.inputs[32:])
    blind = grid_system().calibrate(cases.outputs[:32])
    assert informed.error(cases.inputs, cases.outputs) < 0.2 * blind.error(cases.inputs, cases.outputs)
    assert informed.flagged(cases.inputs[:32]) <= 0.05


def test_fewer_than_eight_rows_are_refused():
    hosted = linear_system()
    with pytest.raises(InvalidInputError, match="at least 8 rows"):
        hosted.calibrate(hosted.outputs[:7])

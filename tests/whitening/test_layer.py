"""The layer, judged on its outputs and gradients."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from calibrant_models import AnchoredWhitening
from calibrant_models.whitening import METHODS, FidelityWarning, auxiliary_loss, fold

ROTATIONS = ["solved", "learned", "fixed"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
pytestmark = pytest.mark.filterwarnings("error::calibrant_models.whitening.FidelityWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def correlated(count, channels=6):
    """The first channel is nearly the sum of the others, so it loses much of its fidelity at Q = I."""
    rows = torch.randn(count, channels)
    rows[:, 0] = rows.sum(1) - 0.5 * rows[:, 0]
    return rows + 3


def least_correlation(inputs, outputs):
    return float(torch.corrcoef(torch.cat([inputs, outputs.detach()], 1).T).diagonal(inputs.shape[1]).min())


def train(network, batch, target, steps):
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(steps):
        inputs = batch()
        optimiser.zero_grad()
        ((network(inputs) - target(inputs)).square().mean() + auxiliary_loss(network)).backward()
        optimiser.step()
    return network


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize(
    ("shape", "axis", "channel_dim"), [((120,), 1, None), ((10, 12), 2, None), ((4, 5, 6), 1, None), ((10, 12), 1, 1)]
)
def test_every_layout_is_whitened_as_its_rows(rotation, shape, axis, channel_dim):
    rows = correlated(120)
    inputs = rows.reshape(*shape, 6).movedim(-1, axis).contiguous()
    outputs = AnchoredWhitening(6, rotation=rotation, channel_dim=channel_dim)(inputs)
    assert outputs.shape == inputs.shape
    assert outputs.is_contiguous()
    white = outputs.movedim(axis, -1).reshape(-1, 6)
    assert_close(white.T.cov(), torch.eye(6), atol=1e-3, rtol=0)
    assert_close(white, AnchoredWhitening(6, rotation=rotation)(rows), atol=1e-4, rtol=0)


@pytest.mark.parametrize("floor", [None, 0.85])
def test_the_layer_agrees_with_the_served_method(floor):
    rows, method = correlated(200).double(), METHODS["anchored"]
    served = method.fit(rows, method.options(min_fidelity=floor, epsilon=1e-5)).calibration
    layer = AnchoredWhitening(6, min_fidelity=floor).double()
    assert_close(layer(rows), served.apply(rows), atol=1e-5, rtol=0)
    assert_close(layer.eval()(rows + 1), served.apply(rows + 1), atol=1e-5, rtol=0)


def test_groups_of_one_are_batch_norm():
    layer, norm = AnchoredWhitening(6, group_size=1), nn.BatchNorm1d(6)
    for _ in range(100):
        rows = correlated(500)
        assert_close(layer(rows), norm(rows), atol=0.01, rtol=0)
    assert_close(layer.eval()(rows), norm.eval()(rows), atol=0.01, rtol=0)


def test_uneven_groups_are_whitened_apart_and_lose_nothing():
    rows = correlated(300, 7)
    layer = AnchoredWhitening(7, group_size=4, rotation="learned")
    nn.init.normal_(layer.generator)
    covariance = layer(rows).T.cov()
    assert_close(covariance[:4, :4], torch.eye(4), atol=1e-3, rtol=0)
    assert_close(covariance[4:, 4:], torch.eye(3), atol=1e-3, rtol=0)
    assert covariance[:4, 4:].abs().max() > 0.1


def test_units_do_not_matter():
    rows, scale = correlated(100), torch.logspace(-9, 9, 6)
    plain, converted = AnchoredWhitening(6), AnchoredWhitening(6)
    assert_close(converted(rows * scale), plain(rows), atol=1e-3, rtol=0)
    assert_close(converted.eval()(rows * scale), plain.eval()(rows), atol=1e-3, rtol=0)


def test_evaluation_is_frozen_and_treats_rows_alone():
    layer = AnchoredWhitening(6)
    layer(correlated(100))
    state, rows = copy.deepcopy(layer.eval().state_dict()), 5 * correlated(10)
    assert_close(layer(rows)[:1], layer(rows[:1]))
    assert_close(layer.state_dict(), state, atol=0, rtol=0)
    assert auxiliary_loss(layer) == 0


def test_evaluation_matches_training_after_a_widening_layer_that_drifts():
    network = nn.Sequential(nn.Linear(3, 12), AnchoredWhitening(12, rotation="fixed"))
    for _ in range(30):
        network[0].weight.data += 0.002 * torch.randn(12, 3)
        network(torch.randn(2000, 3))
    rows = torch.randn(2000, 3)
    assert (network(rows) - network.eval()(rows)).std() < 0.05


@pytest.mark.parametrize("repeated", [False, True], ids=["distinct", "repeated eigenvalues"])
def test_gradients_match_finite_differences(repeated):
    rows = correlated(10, 3).double()
    if repeated:
        rows = 3 * torch.linalg.qr(rows - rows.mean(0)).Q
    layer = AnchoredWhitening(3, rotation="learned", min_fidelity=0.99, eps=0.01, solve_every=10**6).double()
    layer(rows)

    def outputs(rows, generator):
        return torch.func.functional_call(layer, {"generator": generator}, rows), layer.auxiliary_loss()

    assert torch.autograd.gradcheck(outputs, (rows.requires_grad_(), torch.randn(1, 3, 3).double().requires_grad_()))


def test_a_default_layer_passes_gradcheck_although_it_solves_for_q():
    assert torch.autograd.gradcheck(AnchoredWhitening(3).double(), correlated(8, 3).double().requires_grad_())


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize("count", [2, 50])
def test_constant_and_duplicate_channels_and_tiny_batches_stay_finite(rotation, count):
    rows = correlated(count)
    rows[:, 0], rows[:, 1], rows[:, 2] = 0, 0.1, rows[:, 3]
    layer = AnchoredWhitening(6, rotation=rotation)
    outputs = layer(rows.requires_grad_())
    ((outputs * torch.randn_like(outputs)).sum() + layer.auxiliary_loss()).backward()
    assert rows.grad.isfinite().all()
    assert outputs[:, :2].abs().max() < 1e-3
    assert_close(layer.eval()(rows), outputs, atol=0.01, rtol=0)


def test_a_unit_that_dies_does_not_explode_when_it_wakes():
    layer, alive = AnchoredWhitening(2, momentum=0.9), torch.randn(50, 2)
    layer(alive)
    for _ in range(30):
        layer(alive * torch.tensor([1, 0]))
    assert layer.eval()(alive).abs().max() < 1e5


def test_auxiliary_loss_is_its_formula():
    rows = correlated(80)
    layer = AnchoredWhitening(6, rotation="fixed", min_fidelity=0.9, eps=0.1)
    layer(rows)
    correlation = np.corrcoef(rows.T)
    values, vectors = np.linalg.eigh(correlation)
    transform = (vectors / np.sqrt(values + 0.1)) @ vectors.T
    whiteness = np.sum((transform.T @ correlation @ transform - np.eye(6)) ** 2)
    shortfall = np.sum(np.maximum(0, 0.9 - np.diag(correlation @ transform)) ** 2)
    assert auxiliary_loss(nn.Sequential(layer), 3).item() == pytest.approx(whiteness + 3 * shortfall, rel=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rotation", ["solved", "learned"])
def test_the_floor_holds_against_a_task_that_wants_channels_swapped(rotation, device):
    rows = correlated(400).to(device)
    layer = AnchoredWhitening(6, rotation=rotation, min_fidelity=0.85, affine=False).to(device)
    network = nn.Sequential(layer, nn.PReLU(init=1.0).to(device))
    train(network, lambda: rows, lambda inputs: 5 * (inputs - 3).roll(1, 1), 35)
    outputs = layer.eval()(rows)
    assert layer.report().holds
    assert 0.85 <= least_correlation(rows, outputs) < 0.86
    assert_close(outputs.T.cov().cpu(), torch.eye(6), atol=1e-3, rtol=0)


def test_a_free_rotation_learns_to_turn():
    rows = torch.randn(300, 2)
    turned = torch.tensor([[0.6, 0.8], [-0.8, 0.6]])
    layer = train(AnchoredWhitening(2, rotation="learned", affine=False), lambda: rows, lambda x: x @ turned, 80)
    assert_close(layer.eval().affine_map()[0].float(), turned, atol=0.1, rtol=0)


@pytest.mark.parametrize(
    ("rotation", "floor", "message"),
    [
        ("solved", 0.99, "infeasible: the best feasible"),
        ("learned", 0.99, "infeasible"),
        ("fixed", 0.85, "is feasible"),
    ],
)
def test_a_floor_that_does_not_hold_is_announced(rotation, floor, message):
    layer = AnchoredWhitening(6, rotation=rotation, min_fidelity=floor)
    layer(correlated(2000))
    with pytest.warns(FidelityWarning, match=message):
        layer.eval()
    assert (layer.report().holds, layer.report().feasible) == (False, rotation == "fixed")


@pytest.mark.parametrize("rotation", ["solved", "learned"])
@pytest.mark.parametrize("evaluating", [False, True])
def test_a_checkpoint_from_mid_training_restores_the_layer(rotation, evaluating):
    layer, restored = (AnchoredWhitening(6, rotation=rotation, min_fidelity=0.85) for _ in range(2))
    train(layer, lambda: correlated(200), torch.sin, 5)
    restored.train(not evaluating).load_state_dict(copy.deepcopy(layer).state_dict())
    rows = correlated(9)
    assert_close(restored.eval()(rows), layer.eval()(rows), atol=0, rtol=0)


def test_an_averaged_copy_that_stays_in_evaluation_follows_its_moments():
    layer, rows = AnchoredWhitening(6), correlated(100)
    averaged = torch.optim.swa_utils.AveragedModel(layer).eval()
    layer(rows)
    averaged.update_parameters(layer)
    assert_close(averaged(rows), layer.eval()(rows))


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_a_transformer_in_evaluation_does_not_put_layer_norm_in_its_place():
    block = nn.TransformerEncoderLayer(6, 2, 8, dropout=0, batch_first=True)
    block.norm1, block.norm2 = AnchoredWhitening(6), AnchoredWhitening(6)
    encoder, tokens = nn.TransformerEncoder(block, 1), correlated(120).reshape(10, 12, 6)
    padding = torch.arange(12).expand(10, 12) > 9
    trained = encoder(tokens, src_key_padding_mask=padding)
    with torch.no_grad():
        for network in (encoder.eval(), fold(encoder)):
            assert_close(network(tokens, src_key_padding_mask=padding), trained, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "rows"), [(torch.float16, lambda x: (500 * x).half()), (torch.float32, lambda x: x.double() + 1e9)]
)
def test_evaluation_matches_training_when_the_layer_is_coarser_than_its_moments_need(dtype, rows):
    layer, inputs = AnchoredWhitening(6).to(dtype), rows(correlated(100))
    assert_close(layer(inputs), layer.eval()(inputs), atol=0.02, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_keeps_the_dtype_and_the_whiteness(device, dtype):
    linear, layer = nn.Linear(6, 6).to(device), AnchoredWhitening(6, rotation="learned").to(device)
    with torch.autocast(device, dtype):
        outputs = layer(linear(correlated(500).to(device)))
        loss = outputs.float().pow(3).mean() + auxiliary_loss(layer)
    loss.backward()
    assert outputs.dtype == dtype
    assert_close(outputs.float().T.cov().cpu(), torch.eye(6), atol=0.02, rtol=0)
    assert 0 < linear.weight.grad.norm() < torch.inf


@pytest.mark.gpu
@pytest.mark.parametrize("rotation", ROTATIONS)
def test_cuda_agrees_with_the_cpu(rotation):
    images, results = correlated(320, 7).reshape(20, 4, 4, 7).movedim(-1, 1), []
    for device in ("cpu", "cuda"):
        layer = AnchoredWhitening(7, rotation=rotation, min_fidelity=0.6, group_size=4).to(device)
        inputs = images.to(device, copy=True).requires_grad_()
        (layer(inputs).sin().sum() + auxiliary_loss(layer)).backward()
        results.append([inputs.grad, layer.eval()(inputs), fold(layer)(inputs)])
    assert_close(*results, atol=1e-3, rtol=0, check_device=False)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (torch.ones(4, 6, 5), "6 channels on axis -1.*channel_dim"),
        (torch.ones(4, 6, dtype=torch.int64), "expects floats"),
        (torch.ones(1, 6), "at least 2 rows"),
        (torch.full((4, 6), torch.nan), "NaN"),
    ],
)
def test_a_bad_batch_is_refused_and_leaves_no_trace(inputs, message):
    layer = AnchoredWhitening(6)
    with pytest.raises(ValueError, match=message):
        layer(inputs)
    assert_close(layer.state_dict(), AnchoredWhitening(6).state_dict())


@pytest.mark.parametrize("options", [{"rotation": "free"}, {"min_fidelity": 80}, {"group_size": 0}, {"eps": 0}])
def test_bad_options_fail_at_construction(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        AnchoredWhitening(6, **options)

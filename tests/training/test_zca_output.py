import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm

from calibrant_models.errors import InvalidInputError
from calibrant_models.zca_output import ZcaOutput

RNG = np.random.default_rng(0)
TARGETS = torch.tensor(RNG.normal(size=(200, 4)) @ RNG.normal(size=(4, 4)) + 10)


def test_on_raw_units_the_layer_is_the_zca_formula():
    white = RNG.normal(size=(5, 4))
    expected = TARGETS.mean(0).numpy() + white @ sqrtm(np.cov(TARGETS.T) + 0.1 * np.eye(4))
    np.testing.assert_allclose(ZcaOutput(TARGETS, epsilon=0.1, standardize=False)(torch.tensor(white)), expected)


def test_whitened_targets_are_white_in_any_units_and_come_back():
    targets = torch.cat([TARGETS * torch.tensor([1e-9, 1, 1e9, 1]), torch.full((200, 1), 3.0)], 1)
    layer = ZcaOutput(targets, epsilon=1e-9)
    white = layer.whiten(targets)
    np.testing.assert_allclose(np.cov(white.T), np.diag([1, 1, 1, 1, 0]), atol=1e-5)
    np.testing.assert_allclose(layer(white), targets, rtol=1e-9)


def test_gradients_reach_a_float32_network_through_the_layer():
    network = torch.nn.Sequential(torch.nn.Linear(2, 4), ZcaOutput(TARGETS))
    network(torch.ones(1, 2)).sum().backward()
    torch.testing.assert_close(network[0].bias.grad, network[1].colouring.sum(1).float())


@pytest.mark.parametrize(("targets", "epsilon"), [(TARGETS[:1], 1), (TARGETS[0], 1), (TARGETS / 0, 1), (TARGETS, 0)])
def test_unusable_arguments_are_refused(targets, epsilon):
    with pytest.raises(InvalidInputError):
        ZcaOutput(targets, epsilon=epsilon)

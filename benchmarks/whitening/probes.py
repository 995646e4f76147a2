"""What the training benchmark measures on a trained network."""

import copy

import torch
from torch import nn

from calibrant_models import AnchoredWhitening
from calibrant_models.whitening.layer import channel_axis

NORMS = (AnchoredWhitening, nn.BatchNorm1d, nn.BatchNorm2d, nn.LayerNorm, nn.GroupNorm)


@torch.no_grad()
def channel_statistics(network, inputs):
    """The RMS off-diagonal covariance of the layers' standardised outputs, and the least fidelity in any of them."""
    off_diagonal, fidelities = [], []

    def record(layer, arguments, after):
        channels = len(layer.weight)
        axis = channel_axis(after, channels, None)
        both = torch.cat([side.movedim(axis, 0).flatten(1) for side in (arguments[0], after)])
        correlation = torch.corrcoef(both)
        among_outputs = correlation[channels:, channels:].fill_diagonal_(0)
        off_diagonal.append(float((among_outputs.square().sum() / (channels * (channels - 1))).sqrt()))
        fidelities.append(float((correlation.diagonal(channels) * layer.weight.sign()).min()))

    hooks = [layer.register_forward_hook(record) for layer in network.modules() if isinstance(layer, NORMS)]
    network(inputs)
    for hook in hooks:
        hook.remove()
    return sum(off_diagonal) / len(off_diagonal), min(fidelities)


def gradient_noise(network, task, batches):
    """√tr Cov of the task loss's gradient from batch to batch, over the linear and convolution weights."""
    network = copy.deepcopy(network).train()
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    gradients = []
    for inputs, truth in batches:
        parts = torch.autograd.grad(task.loss(network(inputs), truth), [layer.weight for layer in layers])
        gradients.append(torch.cat([part.flatten() for part in parts]))
    return float(torch.stack(gradients).var(0).sum().sqrt())


def floors_held(network):
    """For each layer with a floor, whether it holds."""
    layers = [layer for layer in network.modules() if isinstance(layer, AnchoredWhitening)]
    return [layer.report().holds for layer in layers if layer.min_fidelity is not None]

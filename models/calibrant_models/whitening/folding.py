"""Replace trained whitening layers by the affine maps that they compute in evaluation."""

import copy

import torch
from torch import Tensor, nn

from calibrant_models.whitening.layer import AnchoredWhitening, channel_axis


class ChannelAffine(nn.Module):
    """What is left of a layer that has no neighbour to merge into."""

    eps = AnchoredWhitening.eps

    def __init__(self, layer: AnchoredWhitening) -> None:
        super().__init__()
        matrix, offset = layer.affine_map()
        self.channel_dim = layer.channel_dim
        self.weight = nn.Parameter(matrix.to(layer.anchor.dtype).contiguous())
        self.bias = nn.Parameter(offset.to(layer.anchor.dtype))

    def forward(self, inputs: Tensor) -> Tensor:
        axis = channel_axis(inputs, len(self.bias), self.channel_dim)
        # Not `movedim`, whose negative axes the TorchScript exporter writes as invalid ONNX.
        return (inputs.transpose(axis, -1) @ self.weight + self.bias).transpose(axis, -1).contiguous()


def fold(model: nn.Module) -> nn.Module:
    """A copy of `model` in evaluation mode, without its `AnchoredWhitening` layers.

    A layer that follows a Linear or an ungrouped Conv2d in a Sequential is merged into it, and then costs nothing.
    Any other becomes one matrix product.
    """
    return _fold(copy.deepcopy(model).eval()).eval()


def _fold(module: nn.Module) -> nn.Module:
    if isinstance(module, AnchoredWhitening):
        return ChannelAffine(module)
    if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        for index in range(1, len(module)):
            before, layer = module[index - 1], module[index]
            if isinstance(layer, AnchoredWhitening) and _feeds_channels(before, layer):
                module[index - 1], module[index] = _merged(before, layer), nn.Identity()
    # `named_children` would skip the second use of a shared layer.
    for name, child in module._modules.items():
        if child is not None:
            setattr(module, name, _fold(child))
    return module


def _feeds_channels(before: nn.Module, layer: AnchoredWhitening) -> bool:
    """Subclasses and modules with hooks, such as spectral_norm's, do not count, since they may do anything."""
    if before._forward_pre_hooks or before._forward_hooks:
        return False
    if type(before) is nn.Conv2d:
        return before.groups == 1 and layer.channel_dim in (None, 1)
    return type(before) is nn.Linear and layer.channel_dim in (None, -1)


@torch.no_grad()
def _merged(before: nn.Module, layer: AnchoredWhitening) -> nn.Module:
    matrix, offset = layer.affine_map()
    weight = before.get_parameter("weight")
    if before.bias is not None:
        offset = offset + before.get_parameter("bias").double() @ matrix
    # A copy, because the model may use `before` elsewhere too.
    merged = copy.deepcopy(before)
    merged.weight = nn.Parameter(torch.tensordot(matrix.T, weight.double(), dims=1).to(weight.dtype))
    merged.bias = nn.Parameter(offset.to(weight.dtype))
    return merged

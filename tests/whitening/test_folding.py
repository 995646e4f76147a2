"""A folded model computes what the trained one does."""

import io

import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from calibrant_models import AnchoredWhitening
from calibrant_models.whitening import fold


def trained(network, inputs):
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=0.5)
    with torch.no_grad():
        network(inputs)
    return network


@pytest.mark.parametrize(
    ("before", "shape", "channel_dim", "merged"),
    [
        (nn.Linear(8, 6), (200, 8), None, True),
        (nn.Linear(8, 6, bias=False), (20, 10, 8), None, True),
        (nn.Conv2d(2, 6, 3, padding=1, bias=False), (9, 2, 5, 5), None, True),
        (nn.Conv2d(2, 6, 3, groups=2), (9, 2, 6, 6), None, False),
        (nn.Linear(6, 6), (30, 6, 6), 1, False),
        (nn.utils.spectral_norm(nn.Linear(8, 6)), (200, 8), None, False),
        (nn.Tanh(), (200, 6), None, False),
    ],
)
def test_folding_keeps_the_function(before, shape, channel_dim, merged):
    torch.manual_seed(0)
    inputs = torch.randn(shape) + 1
    layer = AnchoredWhitening(6, rotation="learned", group_size=4, channel_dim=channel_dim)
    network = trained(nn.Sequential(nn.Sequential(before, layer), nn.ReLU()), inputs)
    folded = fold(network)
    assert network.training
    assert not any(isinstance(module, AnchoredWhitening) for module in folded.modules())
    assert isinstance(folded[0][1], nn.Identity) == merged
    assert_close(folded(inputs), network.eval()(inputs), atol=1e-4, rtol=0)


def test_folding_leaves_other_uses_of_a_shared_layer_alone():
    torch.manual_seed(0)
    inputs, shared, layer = torch.randn(100, 4), nn.Linear(4, 4), AnchoredWhitening(4)
    network = trained(nn.Sequential(shared, layer, nn.Tanh(), layer, nn.Tanh(), layer, shared), inputs)
    assert not any(isinstance(module, AnchoredWhitening) for module in fold(network))
    assert_close(fold(network)(inputs), network.eval()(inputs), atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_folded_layer_on_images_runs_as_onnx():
    torch.manual_seed(0)
    images, file = torch.randn(20, 4, 3, 5), io.BytesIO()
    layer = trained(AnchoredWhitening(4), images).eval()
    torch.onnx.export(fold(layer), (images,), file, input_names=["images"], dynamo=False)
    (outputs,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"images": images.numpy()})
    assert_close(torch.tensor(outputs), layer(images))


def test_a_layer_in_evaluation_exports_with_any_batch_size():
    torch.manual_seed(0)
    inputs = torch.randn(100, 5)
    layer = trained(AnchoredWhitening(5, group_size=3), inputs).eval()
    exported = torch.export.export(layer, (inputs,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)).module()
    matrix, offset = layer.affine_map()
    assert_close(exported(inputs[:7]), (inputs[:7].double() @ matrix + offset).float())

"""The one architecture that `calibrant train` produces, as plain arrays that outlive any version of torch."""

import torch
from torch import Tensor

from calibrant_models.arrays import Array
from calibrant_models.parts import Part


class Dense(Part, kind="dense-layer"):
    """x ↦ x·weight + bias, with `weight` (in, out) and `bias` (out,)."""

    weight: Array
    bias: Array

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.addmm(self.bias, rows, self.weight)


class Network(Part, kind="network"):
    """y = output_mean + output_scale·(readout(h) + u·skip), with u = (x − input_mean)·input_gain.

    h is u passed through each `hidden` layer and SiLU. The layers are float32 and see standardised values only. The
    means and scales are float64, so a large offset costs no precision. A constant column has a gain or scale of 0.
    """

    input_mean: Array
    input_gain: Array
    hidden: tuple[Dense, ...]
    readout: Dense
    skip: Array | None
    output_mean: Array
    output_scale: Array

    def __call__(self, rows: Tensor) -> Tensor:
        """Float64 rows (n, p) to float64 rows (n, d), once the arrays are tensors on the rows' device."""
        standard = features = ((rows - self.input_mean) * self.input_gain).float()
        for layer in self.hidden:
            features = torch.nn.functional.silu(layer(features))
        outputs = self.readout(features)
        if self.skip is not None:
            outputs = torch.addmm(outputs, standard, self.skip)
        return torch.addcmul(self.output_mean, outputs.double(), self.output_scale)

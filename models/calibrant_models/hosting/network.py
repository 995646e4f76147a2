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


class Powers(Part, kind="power-terms"):
    """u ↦ ac·squares + ac²·cubes, with a = u·directions (n, k) and c = a clipped to ±1.

    These are the squares and cubes of k projections, continued as straight lines so that they cannot blow up.
    """

    directions: Array
    squares: Array
    cubes: Array

    def __call__(self, rows: Tensor) -> Tensor:
        projections = rows @ self.directions
        clipped = projections.clamp(-1, 1)
        squares = projections * clipped
        return torch.addmm(squares @ self.squares, squares * clipped, self.cubes)


class Network(Part, kind="network"):
    """y = output_mean + output_scale·(readout(h) + u·skip + powers(u))·basis, with u = (x − input_mean)·input_gain.

    h is u passed through each `hidden` layer and SiLU. `basis` (k, d) expands a field's k components to its d values.
    Those are all float32, and see standardised values only. The means and scales are float64, so a large offset costs
    no precision. A constant column has a gain or scale of 0.
    """

    input_mean: Array
    input_gain: Array
    hidden: tuple[Dense, ...]
    readout: Dense
    skip: Array | None = None
    powers: Powers | None = None
    basis: Array | None = None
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
        if self.powers is not None:
            outputs = outputs + self.powers(standard)
        if self.basis is not None:
            outputs = outputs @ self.basis
        return torch.addcmul(self.output_mean, outputs.double(), self.output_scale)

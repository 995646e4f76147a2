"""Anchored whitening as a normalisation layer."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor, nn

from calibrant_models.linalg import spectrum
from calibrant_models.whitening.geometry import (
    cayley,
    differentiable_inverse_root,
    fidelity,
    identity_like,
    nearest_orthogonal,
)
from calibrant_models.whitening.moments import MovingMoments
from calibrant_models.whitening.solver import MAX_CHANNELS, best_floor, lift_to_floor, meet_floor
from calibrant_models.whitening.wording import infeasible

Rotation = Literal["solved", "learned", "fixed"]

# In training, a solved Q stays put until an entry would move this far. The layer is then one smooth function of a
# repeated batch, which finite differences can check.
_LEAST_TURN = 1e-4


class FidelityWarning(UserWarning):
    """A layer entered evaluation with a channel below its `min_fidelity`."""


@dataclass(frozen=True)
class FidelityReport:
    """A layer's fidelities on its moving moments. `holds`: it meets its floor. `feasible`: some Q would."""

    holds: bool
    feasible: bool
    min_fidelity: float
    max_feasible_fidelity: float
    fidelity: Tensor
    limiting_channels: list[int]


class AnchoredWhitening(nn.Module):
    """Whitens (N, C), (N, L, C) or (N, C, H, W), keeping each channel correlated with its input.

    y = standardise(x)(R + eps·I)^(-1/2)Q·weight + bias. Like BatchNorm, it uses the batch's moments in training and
    their moving averages in evaluation.

    Args:
        channels: C.
        rotation: how Q is chosen. "solved": the highest mean fidelity above the floor. "learned": by the task's
            gradient, and turned back whenever it breaks a feasible floor. "fixed": Q = I, which is ZCA.
        min_fidelity: the floor. None is the best possible floor for a solved Q, and no floor otherwise.
        group_size: the most channels whitened together. Wider layers are split into equal runs of channels.
            A training batch should have several times as many rows.
        eps: added to the eigenvalues of the correlation R.
        momentum: the weight of a new batch in the moving moments.
        affine: whether to learn `weight` and `bias`.
        channel_dim: the channel axis, for other layouts such as (N, C, L).
        solve_every: training batches between updates of Q from the moving moments.
    """

    anchor: Tensor
    frozen: Tensor
    frozen_covariance: Tensor
    # In evaluation, TransformerEncoderLayer runs a fused LayerNorm in place of its two norms if their `eps` are equal.
    eps = math.nan

    def __init__(
        self,
        channels: int,
        *,
        rotation: Rotation = "solved",
        min_fidelity: float | None = None,
        group_size: int = 16,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        channel_dim: int | None = None,
        solve_every: int = 20,
    ) -> None:
        super().__init__()
        _require(channels >= 1, "channels", channels, "at least 1")
        _require(rotation in get_args(Rotation), "rotation", rotation, f"one of {get_args(Rotation)}")
        _require(min_fidelity is None or 0 <= min_fidelity <= 1, "min_fidelity", min_fidelity, "from 0 to 1, or None")
        _require(1 <= group_size <= MAX_CHANNELS, "group_size", group_size, f"from 1 to {MAX_CHANNELS}")
        _require(0 < eps < math.inf, "eps", eps, "positive")
        _require(0 <= momentum <= 1, "momentum", momentum, "from 0 to 1")
        _require(solve_every >= 1, "solve_every", solve_every, "at least 1")
        self.channels, self.rotation, self.min_fidelity = channels, rotation, min_fidelity
        self.epsilon, self.channel_dim, self.solve_every = eps, channel_dim, solve_every
        self.groups = math.ceil(channels / group_size)
        self.size = math.ceil(channels / self.groups)

        identity = torch.eye(self.size).repeat(self.groups, 1, 1)
        self.moments = MovingMoments(self.groups, self.size, momentum)
        # Q is anchor·cayley(generator): the solver sets the first factor, and the optimiser the second.
        self.register_buffer("anchor", identity.clone())
        self.generator = nn.Parameter(torch.zeros_like(identity)) if rotation == "learned" else None
        self.weight = nn.Parameter(torch.ones(channels)) if affine else None
        self.bias = nn.Parameter(torch.zeros(channels)) if affine else None
        self.register_buffer("frozen", identity.clone(), persistent=False)
        self.register_buffer("frozen_covariance", identity.clone(), persistent=False)
        self._last_batch: tuple[Tensor, Tensor] | None = None
        self.register_load_state_dict_post_hook(_refreeze)  # type: ignore[no-untyped-call]

    def forward(self, inputs: Tensor) -> Tensor:
        axis = channel_axis(inputs, self.channels, self.channel_dim)
        # Channels go first, since images are then copied in long runs.
        moved = inputs.movedim(axis, 0)
        # Half precision cannot resolve the small eigenvalues that whitening amplifies.
        with torch.autocast(inputs.device.type, enabled=False):
            dtype = torch.promote_types(inputs.dtype, torch.float32)
            rows = self._grouped(moved.flatten(1).to(dtype)).mT
            if self.training:
                centred, transform = self._fit_batch(rows)
            else:
                if not torch.compiler.is_exporting() and self._stale():
                    self._freeze()
                centred, transform = rows - self.moments.mean.to(dtype).unsqueeze(1), self.frozen
            white = (self._weighted(transform).to(dtype).mT @ centred.mT).flatten(0, 1)[: self.channels]
            if self.bias is not None:
                white = white + self.bias.unsqueeze(1)
        return torch.empty_like(inputs).copy_(white.reshape(moved.shape).movedim(0, axis))

    def train(self, mode: bool = True) -> Self:
        """Leaving training settles Q on the final moments, and warns if the floor does not hold."""
        if not mode and (self.training or self._stale()):
            self._freeze()
        return super().train(mode)

    def auxiliary_loss(self, floor_weight: float = 1.0) -> Tensor:
        """‖TᵀRT − I‖² + floor_weight·Σ max(0, min_fidelity − (RT)_jj)² on the last training batch; 0 in evaluation."""
        if self._last_batch is None:
            return self.anchor.new_zeros(())
        correlation, transform = self._last_batch
        cross = correlation @ transform
        loss = (transform.mT @ cross - identity_like(cross)).square().sum()
        if self.min_fidelity is not None:
            loss = loss + floor_weight * (self.min_fidelity - cross.diagonal(dim1=-2, dim2=-1)).relu().square().sum()
        return loss.to(self.anchor.dtype)

    @torch.no_grad()
    def report(self) -> FidelityReport:
        """Whether the floor holds on the moving moments, and how high it could be."""
        loadings = self._loadings()
        reached = fidelity(loadings, self._rotation().cpu()).flatten()[: self.channels]
        group, worst = min(enumerate(map(best_floor, loadings)), key=lambda pair: pair[1].value)
        limiting = worst.limiting_channels() + group * self.size
        least, floor = float(reached.min()), self.min_fidelity
        return FidelityReport(
            holds=floor is None or least >= floor,
            feasible=floor is None or worst.allows(floor),
            min_fidelity=least,
            max_feasible_fidelity=worst.value,
            fidelity=reached,
            limiting_channels=limiting[limiting < self.channels].tolist(),
        )

    @torch.no_grad()
    def affine_map(self) -> tuple[Tensor, Tensor]:
        """The float64 matrix (C, C) and offset (C,) with which evaluation computes x·matrix + offset."""
        blocks = self._weighted(self._moving_transform())
        matrix = torch.block_diag(*blocks)[: self.channels, : self.channels]  # type: ignore[no-untyped-call]
        offset = -self.moments.mean.double().flatten()[: self.channels] @ matrix
        return matrix, offset if self.bias is None else offset + self.bias

    def extra_repr(self) -> str:
        return f"{self.channels}, rotation={self.rotation!r}, min_fidelity={self.min_fidelity}, groups={self.groups}"

    def __getstate__(self) -> dict[str, Any]:
        # Tensors inside an autograd graph cannot be copied.
        return {**self.__dict__, "_last_batch": None}

    def _grouped(self, values: Tensor) -> Tensor:
        """(C, ...) as (groups, size, ...). Zeros fill the last group, and pass through as constant channels."""
        if padding := self.groups * self.size - self.channels:
            values = torch.cat([values, values.new_zeros(padding, *values.shape[1:])])
        return values.reshape(self.groups, self.size, *values.shape[1:])

    def _weighted(self, transform: Tensor) -> Tensor:
        return transform if self.weight is None else transform * self._grouped(self.weight).unsqueeze(1)

    def _fit_batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Centre rows (groups, m, size), and find the matrices that whiten them."""
        count = rows.shape[1]
        if count < 2:
            raise ValueError(f"AnchoredWhitening needs at least 2 rows in a training batch, and got {count}.")
        mean = rows.mean(1)
        centred = rows - mean.unsqueeze(1)
        covariance = centred.mT @ centred / (count - 1)
        self.moments.update(mean, covariance)
        inverse_scale, correlation = self.moments.standardise(mean, covariance)
        values, vectors = spectrum(correlation.detach())
        self.moments.update_spectrum(values)
        if (int(self.moments.batches) - 1) % self.solve_every == 0:
            self._update_anchor(_LEAST_TURN)
        transform = differentiable_inverse_root(correlation, values + self.epsilon, vectors) @ self._rotation()
        self._last_batch = correlation, transform
        return centred, inverse_scale.unsqueeze(-1) * transform

    def _rotation(self) -> Tensor:
        # A copy, because the anchor may change before this batch's backward pass.
        anchor = self.anchor.to(torch.float64, copy=True)
        if self.generator is None:
            return anchor
        real = self._grouped(anchor.new_ones(self.channels))
        return anchor @ cayley(self.generator * real.unsqueeze(-1) * real.unsqueeze(-2))

    def _loadings(self) -> Tensor:
        """On the CPU, where the solver's many small steps are quicker."""
        return (self.moments.standardised().correlation @ self.moments.zca(self.epsilon)).cpu()

    def _moving_transform(self) -> Tensor:
        inverse_scale = self.moments.standardised().inverse_scale
        return inverse_scale.unsqueeze(-1) * self.moments.zca(self.epsilon) @ self._rotation()

    @torch.no_grad()
    def _update_anchor(self, least_turn: float = 0.0) -> None:
        floor = self.min_fidelity
        if self.rotation == "solved":
            for anchor, loadings in zip(self.anchor, self._loadings(), strict=True):
                if floor is None or (rotation := meet_floor(loadings, floor)) is None:
                    rotation = best_floor(loadings).rotation
                if (rotation - anchor.cpu()).abs().max() > least_turn:
                    anchor.copy_(rotation)
        elif self.rotation == "learned" and floor is not None:
            for anchor, loadings, rotation in zip(self.anchor, self._loadings(), self._rotation().cpu(), strict=True):
                if fidelity(loadings, rotation).min() < floor and (best := best_floor(loadings)).allows(floor):
                    turn = lift_to_floor(loadings, rotation, floor, best) @ rotation.T
                    anchor.copy_(nearest_orthogonal(turn @ anchor.cpu().double()))

    def _stale(self) -> bool:
        """Whether the moments were written to since the last freeze, as those of an averaged copy of a model are."""
        return not torch.equal(self.frozen_covariance, self.moments.covariance.to(self.frozen_covariance.dtype))

    @torch.no_grad()
    def _freeze(self) -> None:
        self._last_batch = None
        self._update_anchor()
        self.frozen.copy_(self._moving_transform())
        self.frozen_covariance.copy_(self.moments.covariance)
        if self.min_fidelity is None or (report := self.report()).holds:
            return
        message = (
            f'min_fidelity {self.min_fidelity} is feasible, but Q reaches {report.min_fidelity:.4f}. Use "solved".'
            if report.feasible
            else infeasible(self.min_fidelity, report.max_feasible_fidelity, report.limiting_channels)
        )
        warnings.warn(f"AnchoredWhitening({self.channels}): {message}", FidelityWarning, stacklevel=1)


def auxiliary_loss(model: nn.Module, floor_weight: float = 1.0) -> Tensor:
    """The sum of `AnchoredWhitening.auxiliary_loss` over a model's layers, to add to the task's loss."""
    layers = (module for module in model.modules() if isinstance(module, AnchoredWhitening))
    return sum((layer.auxiliary_loss(floor_weight) for layer in layers), start=torch.zeros(()))


def channel_axis(inputs: Tensor, channels: int, channel_dim: int | None) -> int:
    """`channel_dim`, or by default the last axis of a table or a sequence and the second of an image or a volume."""
    if inputs.is_nested:
        raise ValueError(
            "AnchoredWhitening takes no nested tensor: give TransformerEncoder enable_nested_tensor=False."
        )
    axis = (1 if inputs.ndim > 3 else -1) if channel_dim is None else channel_dim
    if inputs.ndim < 2 or inputs.shape[axis] != channels or not inputs.is_floating_point():
        raise ValueError(
            f"AnchoredWhitening expects floats with {channels} channels on axis {axis}, and got {inputs.dtype} of "
            f"shape {tuple(inputs.shape)}. For layouts other than (N, C), (N, L, C) and (N, C, H, W), set channel_dim."
        )
    return axis


def _refreeze(layer: AnchoredWhitening, _incompatible_keys: object) -> None:
    if not layer.training:
        layer._freeze()


def _require(valid: bool, name: str, value: object, wanted: str) -> None:
    if not valid:
        raise ValueError(f"{name} must be {wanted}, not {value!r}.")

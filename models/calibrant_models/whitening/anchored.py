"""The served method: whiten rows while each channel stays as like itself as it can."""

from collections.abc import Iterator

import torch
from pydantic import Field
from torch import Tensor

from calibrant_models.errors import InvalidInputError
from calibrant_models.linalg import covariance, spectrum
from calibrant_models.method import Diagnostics, Fit, Method, Notice, Options
from calibrant_models.surrogate.source import varies
from calibrant_models.whitening.contract import Whitener
from calibrant_models.whitening.geometry import fidelity, identity_like, inverse_root, nearest_orthogonal
from calibrant_models.whitening.solver import MAX_CHANNELS, best_floor, meet_floor
from calibrant_models.whitening.wording import infeasible, list_channels

# Eigenvalues below this share of the largest are too near rounding error to be whitened to 0.01.
_RANK_TOLERANCE = 1e-13


class AnchoredOptions(Options):
    min_fidelity: float | None = Field(
        None, ge=0, le=1, description="The floor on every channel's fidelity. By default, the best possible."
    )
    epsilon: float = Field(
        0.0, ge=0, le=100, description="Added to the correlation's eigenvalues, which limits the gain to 1/√ε."
    )


class AnchoredDiagnostics(Diagnostics):
    min_fidelity: float = Field(description="The least fidelity of a channel.")
    mean_fidelity: float
    max_feasible_fidelity: float = Field(description="The highest `min_fidelity` that these rows allow.")
    fidelity_upper_bound: float = Field(description="No whitening of these rows has a higher least fidelity.")
    zca_min_fidelity: float = Field(description="The least fidelity of plain ZCA on the standardised rows.")
    fidelity: list[float | None] = Field(description="By channel; null for a constant one.")
    limiting_channels: list[int] = Field(description="The channels that hold the best floor down, heaviest first.")
    rank: int = Field(description="The number of independent directions in the rows.")
    whiteness_error: float = Field(description="The largest entry of |covariance − I| over the channels that vary.")


def fit_anchored(rows: Tensor, options: AnchoredOptions) -> Fit[Whitener]:
    """Fit T = (R + εI)^(-1/2)Q to rows (m, C), with the Q of highest mean fidelity that meets the floor.

    Constant channels are left out. Without ε, a direction in which the rows do not vary gets a gain of 1, so that
    new rows stay bounded and can be restored.
    """
    kept = _varying_channels(rows)
    mean, scale, correlation = _moments(rows[:, kept])
    values, vectors = spectrum(correlation)
    negligible = _RANK_TOLERANCE * values[-1]
    unseen = vectors[:, values <= negligible]
    ridged = values + options.epsilon
    zca = inverse_root(torch.where(ridged > negligible, ridged, 1), vectors)
    loadings = correlation @ zca

    best = best_floor(loadings)
    limiting = kept[best.limiting_channels()].tolist()
    if options.min_fidelity is not None and not best.allows(options.min_fidelity):
        raise InvalidInputError("infeasible_fidelity", infeasible(options.min_fidelity, best.value, limiting))
    if options.min_fidelity is None or (rotation := meet_floor(loadings, options.min_fidelity)) is None:
        rotation = best.rotation
    if unseen.numel():
        rotation = _settle_null_space(rotation, unseen @ unseen.T)

    transform = zca @ rotation
    reached = fidelity(loadings, rotation)
    by_channel = dict(zip(kept.tolist(), reached.tolist(), strict=True))
    floor = "the best possible floor" if options.min_fidelity is None else f"a floor of {options.min_fidelity}"
    diagnostics = AnchoredDiagnostics(
        chosen="anchored",
        reason=f"This whitening has the highest mean fidelity above {floor}.",
        min_fidelity=float(reached.min()),
        mean_fidelity=float(reached.mean()),
        max_feasible_fidelity=min(best.value, 1.0),
        fidelity_upper_bound=best.upper_bound,
        zca_min_fidelity=float(loadings.diagonal().min()),
        fidelity=[by_channel.get(channel) for channel in range(rows.shape[1])],
        limiting_channels=limiting,
        rank=len(kept) - unseen.shape[1],
        whiteness_error=float((transform.T @ correlation @ transform - identity_like(transform)).abs().max()),
    )
    whitener = Whitener(
        mean=rows[0].index_copy(0, kept, mean),
        whitening=_embed(transform / scale[:, None], kept, rows.shape[1]),
        colouring=_embed(torch.linalg.inv(transform) * scale, kept, rows.shape[1]),
    )
    return Fit("anchored", whitener, diagnostics, tuple(_warnings(len(rows), diagnostics)))


def _varying_channels(rows: Tensor) -> Tensor:
    """The indices of the channels that vary, or an error if these rows cannot be whitened."""
    count, channels = rows.shape
    if channels > MAX_CHANNELS:
        raise InvalidInputError(
            "too_many_channels",
            f"inputs has {channels:,} channels, and whitening takes at most {MAX_CHANNELS:,}. "
            "Split the channels into groups, with a domain for each.",
        )
    if count < 2:
        raise InvalidInputError("too_few_rows", f"Whitening needs at least 2 rows of inputs, and got {count}.")
    kept = varies(rows).nonzero()[:, 0]
    if not len(kept):
        raise InvalidInputError("constant_inputs", "Every row of inputs is the same. Send rows that differ.")
    return kept


def _moments(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, standard deviation and correlation. Dividing by the range first keeps squares from underflowing."""
    mean, extent = rows.mean(0), rows.amax(0) - rows.amin(0)
    scatter = covariance((rows - mean) / extent)
    spread = scatter.diagonal().sqrt()
    return mean, spread * extent, scatter / torch.outer(spread, spread)


def _settle_null_space(rotation: Tensor, null_space: Tensor) -> Tensor:
    """Fidelity leaves Q free on the null space, where rounding would choose it. Take the choice nearest I."""
    free = null_space @ rotation
    return nearest_orthogonal(rotation - free + null_space @ rotation.T @ free)


def _embed(block: Tensor, kept: Tensor, channels: int) -> Tensor:
    matrix = block.new_zeros(channels, channels)
    matrix[kept[:, None], kept] = block
    return matrix


def _warnings(count: int, diagnostics: AnchoredDiagnostics) -> Iterator[Notice]:
    constant = [channel for channel, value in enumerate(diagnostics.fidelity) if value is None]
    varying = len(diagnostics.fidelity) - len(constant)
    if constant:
        yield Notice(
            "constant_channels",
            f"No variation was seen in {list_channels(constant)}. Such a channel always whitens to 0, "
            "and the inverse returns its constant.",
        )
    if diagnostics.rank < varying:
        yield Notice(
            "rank_deficient",
            f"The rows span only {diagnostics.rank} directions in {varying} varying channels, so the outputs cannot "
            "all be uncorrelated. Remove channels that others determine, or send more rows.",
        )
    # On new Gaussian rows the outputs' variance is about (m − 1)/(m − rank − 2), which passes 2 here.
    if count < 2 * diagnostics.rank + 3:
        yield Notice(
            "few_rows",
            f"With {count} rows, new rows will come out far from white. Send at least "
            f"{2 * varying + 3} rows, or set epsilon to limit the gain.",
        )


ANCHORED = Method(fit_anchored, AnchoredOptions)

"""Has anything shifted? Two tests whose thresholds are resampled, for rows that may be skewed and in time order."""

from dataclasses import dataclass

import torch
from torch import Tensor

from calibrant_models.surrogate.contract import SurrogateSamples
from calibrant_models.surrogate.report import covariance_factor, gram_norm, sampling_variance
from calibrant_models.surrogate.source import SourceMoments, glimpse, spread_evenly
from calibrant_models.surrogate.transport import EPSILON, source_factor, target_factor

DRAWS = 400
# Each test fires above MARGIN times this quantile of its resampled statistic. A false alarm can make a good model
# a thousand times worse, while a shift that is missed is no larger than the sampling noise.
QUANTILE = 0.995
MARGIN = 1.25
DRIFT = 0.25
MAX_POOL = 512
MAX_AXES = 512
MAX_ORDERED_ROWS = 4096


@dataclass(frozen=True)
class Shift:
    """Each test's statistic over its threshold: above 1, that moment has shifted."""

    mean: float
    covariance: float


def source_mean_noise(source: SourceMoments) -> float:
    """How far an unshifted domain's mean may lie from the source's, as a share of the variance of one row.

    Beyond sampling, measured systems drift with their inputs (seasons, wear), which outputs cannot tell from a changed
    response. A shift that is small beside the model's own error is put down to that.
    """
    errors = (glimpse(source.sample_outputs) - glimpse(source.sample_predictions)) * source.varying / source.scale
    return 1 / source.n_samples + DRIFT * float(errors.square().mean().clamp_max(0.25))


def measure_shift(samples: SurrogateSamples) -> Shift:
    """Compare the outputs with the source's or, given reference inputs, with the model's predictions for those."""
    source = samples.source
    pooled = spread_evenly(len(source.sample_outputs), MAX_POOL, samples.outputs.device)
    rows, usual = samples.standardize(samples.outputs), samples.standardize(source.sample_outputs[pooled])
    whiten = Whitener(source.axes[:, :MAX_AXES], source.variances[:MAX_AXES], source.varying)
    white, pools = whiten(rows), [whiten(usual)]
    spread = pools[0].var(0)
    if samples.reference_predictions is None:
        base, baseline = torch.zeros_like(white[0]), source_factor(source)
        base_noise = _variance_of_mean(pools[0], spread) - 1 / len(usual) + source_mean_noise(source)
        ordinary = [usual]
    else:
        # The model's errors on the source give predictions the noise that outputs have.
        errors = usual - samples.standardize(source.sample_predictions[pooled])
        reference = samples.standardize(samples.reference_predictions)
        base = whiten(reference).mean(0)
        reference += errors[torch.arange(len(reference), device=rows.device) % len(errors)]
        pools.append(whiten(reference))
        spread = torch.maximum(spread, pools[1].var(0, correction=0))
        base_noise, ordinary = _variance_of_mean(pools[1], spread), [usual, reference]
        baseline = covariance_factor(reference) if len(reference) > 1 else source_factor(source)

    noise = _variance_of_mean(white, spread)
    effective_rows = 1 / float((noise + base_noise) @ spread / spread.sum().clamp_min(1e-300) + 1e-9)
    distance = ((white.mean(0) - base).square() / (noise + base_noise)).sum()
    threshold = torch.stack([_threshold(pool @ pool.T, effective_rows) for pool in _pools([*pools, white])]).max()

    target = target_factor(samples)
    size = gram_norm(target, target)
    gap = (size - 2 * gram_norm(target, baseline) + gram_norm(baseline, baseline)) * effective_rows
    limit = torch.stack([_threshold((pool @ pool.T).square(), effective_rows) for pool in _pools(ordinary)]).max()
    # A sample of the source can miss heavy tails that the rows themselves show, but only so much of them.
    limit = (4 * len(rows) * sampling_variance(target, size)).clamp(limit, 4 * limit)
    return Shift(float(distance / (threshold + 1e-12)), float(gap / (limit + 1e-12)))


@dataclass(frozen=True)
class Whitener:
    """Coordinates on the source's leading axes over √(ℓ + ε), then what they leave, over √(its variance + ε)."""

    axes: Tensor
    variances: Tensor
    varying: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        scores = rows @ self.axes
        white = scores * (self.variances + EPSILON).rsqrt()
        spare = len(self.axes) - len(self.variances)
        if spare == 0:
            return white
        variance = (self.varying.sum() - self.variances.sum()).clamp_min(0) / spare
        return torch.cat([white, (rows - scores @ self.axes.T) * (variance + EPSILON).rsqrt()], 1)


def _variance_of_mean(rows: Tensor, spread: Tensor) -> Tensor:
    """The variance of each column's mean over that of one row: 1/m, or more if rows (m, k) follow one another.

    The rows are taken as first-order autoregressive. Successive differences give the correlation in two ways: against
    the known variance `spread`, which a shift in variance would fool, and against their own, which is rough for
    few rows and so is taken at its upper confidence limit. The lesser is used, but none below that of all columns.
    """
    count = len(rows)
    if count < 3:
        return torch.ones_like(spread)
    head = rows[:MAX_ORDERED_ROWS]
    steps, variances = head.diff(dim=0).square().mean(0) / 2, head.var(0)
    steps, variances, spread = (torch.cat([each, each.sum()[None]]) + 1e-12 for each in (steps, variances, spread))
    doubt = torch.full_like(steps, 2 / len(head) ** 0.5)
    doubt[-1] *= spread[:-1].norm() / spread[-1]
    # Of few rows, the variance is too small by their mean's; this is the usual first-order correction for that.
    own = 1 - steps / variances
    own = own + doubt * (1 - own.square()).clamp_min(0).sqrt() + 3 * own.clamp_min(0) / len(head)
    correlation = torch.minimum(1 - steps / spread, own).clamp(0, 1 - 1e-5)
    rho = torch.maximum(correlation[:-1], correlation[-1])
    inflation = (1 + rho) / (1 - rho) - 2 * rho * (1 - rho**count) / (count * (1 - rho).square())
    return (inflation / count).clamp(1 / count, 1)


def _pools(tables: list[Tensor]) -> list[Tensor]:
    pools = [table[spread_evenly(len(table), MAX_POOL, table.device)] for table in tables]
    return [pool - pool.mean(0) for pool in pools]


def _threshold(kernel: Tensor, effective_rows: float) -> Tensor:
    """A high quantile of m·‖mean of m resampled rows − mean of all‖², in the feature space of a kernel (n, n)."""
    size, count = len(kernel), max(1, min(round(effective_rows), 256))
    # Drawn on the CPU, so that every device gets the same answer.
    picks = torch.randint(size, (DRAWS, count), generator=torch.Generator().manual_seed(0)).to(kernel.device)
    weights = kernel.new_full((DRAWS, size), -count / size).scatter_add_(1, picks, kernel.new_ones(DRAWS, count))
    return MARGIN * torch.quantile((weights @ kernel * weights).sum(1) / count, QUANTILE)

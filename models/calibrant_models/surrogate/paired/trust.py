"""How much of a correction to serve, so that a domain that has not changed is left no worse off."""

from torch import Tensor

from calibrant_models.surrogate.contract import Mapping
from calibrant_models.surrogate.paired.rows import Rows

# An error this small, in source standard deviations, is no evidence of a shift.
NEGLIGIBLE = 1e-3
# The share that a correction may add to the mean square error on source rows, in a domain that errs as they do.
HARM = 0.1
# Rows that err this many times more than chance allows are from another domain, of which source rows say nothing.
CLEAR_EXCESS = 3.0


def trust(rows: Rows, residuals: Tensor, misses: Tensor) -> Tensor:
    """The share (d,) of the correction to serve, from 0 to 1: roughly the probability that it beats the source model.

    The evidence is a tempered log likelihood ratio on held-out rows, mostly of all outputs together. The prior is for
    the correction if the model errs clearly more here than on its source data, and against it otherwise.
    """
    count = len(residuals)
    before, after = residuals.square().mean(0) + 1e-300, misses.square().mean(0) + 1e-300
    # By chance alone, a handful of rows can err more than usual, and agree closely with one another.
    ordinary = ((2 + 32 / count**2) * (rows.usual_error + NEGLIGIBLE**2).sum() / before.sum()).clamp_max(1)
    most = min(count / 4, 5) * (1 - ordinary * min(4 / count, 1))
    own = (before / after).log().clamp_min(-5).minimum(most)
    together = (before.sum() / after.sum()).log().clamp_min(-5).minimum(most)
    odds = count * (0.05 * own + 0.25 * together) + 2 - 4 * ordinary
    # What a few rows explain only in part, they overstate.
    caution = 1 - min(3 / count, 1) * (after / before).clamp_max(1)
    return (1.1 * odds.sigmoid() - 0.05).clamp(0, 1) * caution


def harmless_share(rows: Rows, residuals: Tensor, mapping: Mapping) -> float:
    """The largest share of `mapping`'s change, at most 1, that the source's own rows can bear.

    Where errors are rare and large, as at switches, a few rows can support a correction that is wild on all others.
    If the domain may be the source's, its sample tests that with far more rows. The harm allowed there grows quickly
    with the evidence that it is not.
    """
    excess = _excess(residuals, rows.usual_misses)
    if excess > CLEAR_EXCESS:
        return 1.0
    source, free = rows.source, ~rows.pinned / rows.scale
    misses = (source.sample_outputs - source.sample_predictions) * free
    change = (mapping(source.sample_inputs, source.sample_predictions) - source.sample_predictions) * free
    size, overlap = change.square().sum() + 1e-300, (change * misses).sum()
    allowed = HARM * max(excess, 1) ** 4 * misses.square().sum()
    # The larger root of ‖misses − t·change‖² = ‖misses‖² + allowed.
    return min(1.0, float((overlap + (overlap.square() + size * allowed).sqrt()) / size))


def _excess(residuals: Tensor, usual: Tensor) -> float:
    """The rows' typical square error over the most that as many source rows would show by chance."""
    here, there = residuals.square().mean(1), usual.square().mean(1)
    floor = there.mean() / 2 + NEGLIGIBLE**2
    here, there = (here + floor).log(), (there + floor).log()
    return float((here.mean() - there.mean() - 3 * there.std() / len(here) ** 0.5).clamp_max(100).exp())

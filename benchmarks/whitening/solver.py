"""Time the solver against penalty descent to the same floor, on one thread, and print a Markdown table."""

import math
import time

import torch
from sklearn import datasets

from calibrant_models.linalg import symmetric_power
from calibrant_models.whitening.geometry import cayley, fidelity
from calibrant_models.whitening.solver import best_floor, meet_floor

# Penalty descent only approaches its floor, so it may stop this far short, and ten times as far in the mean.
SHORTFALL = 1e-4
# It gets the best of these learning rates, in units of 1/√channels, and gives up after this multiple of our time.
RATES = (0.1, 0.03, 0.3)
PATIENCE = 5


def tables():
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    for name in ("wine", "breast_cancer", "digits"):
        rows = torch.tensor(getattr(datasets, f"load_{name}")().data)
        yield name.replace("_", " "), rows[:, rows.std(0) > 0]
    yield "random walk", normal(256, 64).cumsum(1)
    for channels in (64, 512):
        common = normal(4 * channels, channels // 8) @ normal(channels // 8, channels)
        yield "factor model", common + normal(4 * channels, channels) * normal(channels).exp()


def penalty_descent(loadings, floor, mean, rate, limit):
    """Adam from Q = I on Σ max(0, floor − fidelity)², less a small multiple of the fidelities if a `mean` is wanted.

    Returns the seconds that it took to reach both, or infinity past `limit`.
    """
    generator = torch.zeros_like(loadings, requires_grad=True)
    optimiser = torch.optim.Adam([generator], lr=rate / math.sqrt(len(loadings)))
    started = time.process_time()
    while (seconds := time.process_time() - started) < limit:
        reached = fidelity(loadings, cayley(generator))
        if reached.min() >= floor - SHORTFALL and (mean is None or reached.mean() >= mean - 10 * SHORTFALL):
            return seconds
        loss = (floor - reached).relu().square().sum()
        optimiser.zero_grad()
        (loss if mean is None else loss - SHORTFALL * reached.sum()).backward()
        optimiser.step()
    return math.inf


def timed(function, repeats):
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        result = function()
        seconds.append(time.process_time() - started)
    return result, min(seconds)


def lead(ours, loadings, floor, mean=None):
    """Penalty descent's time over ours."""
    theirs = limit = PATIENCE * ours
    for rate in RATES:
        theirs = min(theirs, penalty_descent(loadings, floor, mean, rate, theirs))
    return f"> {PATIENCE}×" if theirs == limit else f"{theirs / ours:.1f}×"


def table_row(name, rows):
    loadings = symmetric_power(torch.corrcoef(rows.T), 0.5)
    repeats = 5 if len(loadings) < 100 else 1
    best, best_seconds = timed(lambda: best_floor(loadings), repeats)
    plain = float(loadings.diagonal().min())
    halfway = (plain + best.value) / 2
    rotation, seconds = timed(lambda: meet_floor(loadings, halfway), repeats)
    mean = float(fidelity(loadings, rotation).mean())
    return (
        f"| {name} | {len(loadings)} | {plain:.4f} | {best.value:.4f} | {best.upper_bound - best.value:.0e} "
        f"| {1e3 * best_seconds:.1f} | {lead(best_seconds, loadings, best.value)} "
        f"| {1e3 * seconds:.1f} | {lead(seconds, loadings, halfway, mean)} | {lead(seconds, loadings, halfway)} |"
    )


def main():
    torch.set_num_threads(1)
    penalty_descent(torch.eye(2), 2.0, None, 0.1, 0.1)  # Keeps one-off start-up costs out of the timings.
    print("| Data | Channels | Q = I | Best floor | Gap | ms | Lead | Halfway, ms | Lead, same Q | Lead, any Q |")
    print("|---" * 10 + "|")
    for name, rows in tables():
        print(table_row(name, rows), flush=True)


if __name__ == "__main__":
    main()

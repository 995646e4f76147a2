"""Error of every method on every problem, over paired seeds: python -m benchmarks.surrogates [--problems ...]"""

import argparse
import json
from pathlib import Path

import torch

from benchmarks import ROOT
from benchmarks.surrogates.methods import METHODS, calibrate, error, frozen
from benchmarks.surrogates.problems import PROBLEMS
from benchmarks.surrogates.tables import plot, print_tables

COUNTS = (8, 32, 128, 512)
TEST_ROWS = 200


def mismatch(problem, outputs):
    """The 2-Wasserstein distance of the outputs' Gaussian from the source's, as an RMS over outputs, in error units."""
    source, gain = problem.source, problem.source.scale / problem.unit
    factor = (source.axes * source.variances.sqrt()).T * gain
    target = (outputs - outputs.mean(0)) / problem.unit / (len(outputs) - 1) ** 0.5
    spread = factor.square().sum() + target.square().sum() - 2 * torch.linalg.svdvals(factor @ target.T).sum()
    offset = ((outputs.mean(0) - source.mean) / problem.unit).square().sum()
    return float(((offset + spread) / len(gain)).sqrt())


def coverage(problem, inputs, outputs, test):
    """The share of varying test outputs inside `auto`'s 90% bounds."""
    correction, predictions = calibrate(problem, inputs, outputs), frozen(problem, inputs, outputs, test)
    lower, upper, _ = correction.bounds(test[0], predictions, correction.apply(test[0], predictions)[0], 0.9, False)
    return float(((lower <= test[1]) & (test[1] <= upper))[:, test[1].std(0) > 1e-9].double().mean())


def measure(problem, methods, seeds):
    """One record for each seed and count. All methods see the same rows."""
    for seed in range(seeds):
        inputs, outputs = problem.draw(TEST_ROWS + max(COUNTS), seed)
        test, size = (inputs[-TEST_ROWS:], outputs[-TEST_ROWS:]), mismatch(problem, outputs)
        for count in COUNTS:
            rows = problem, inputs[:count], outputs[:count], test
            errors = {name: error(problem, METHODS[name](*rows), test[1]) for name in methods}
            yield {"count": count, "mismatch": size, "coverage": coverage(*rows), **errors}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="*", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--results", type=Path, help="a JSON file of results, to rerun only some problems or methods")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/images/surrogate-mismatch.png")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    results = json.loads(arguments.results.read_text()) if arguments.results and arguments.results.exists() else {}
    for name in arguments.problems:
        records = list(measure(PROBLEMS[name](), arguments.methods, arguments.seeds))
        results[name] = [old | new for old, new in zip(results.get(name, records), records, strict=True)]
        if arguments.results:
            arguments.results.write_text(json.dumps(results))
    print_tables(results)
    plot(results, arguments.plot)


if __name__ == "__main__":
    main()

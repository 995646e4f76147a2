"""Time of a fit on IEEE-118 (207 inputs, 422 outputs), and of serving one: python -m benchmarks.surrogates.timing"""

import argparse
import time
import timeit
from functools import partial

from benchmarks.report import print_hardware, print_header, print_row
from benchmarks.surrogates.methods import calibrate, fine_tune, gaussian_map
from benchmarks.surrogates.problems import power_grid
from benchmarks.timing import use_service_threads

FITS = {
    "auto": calibrate,
    "auto, outputs only": partial(calibrate, paired=False),
    "zca": partial(calibrate, method="zca", paired=False),
    "diagonal": partial(calibrate, method="diagonal", paired=False),
}


def seconds(call, repeat, number=1):
    return min(timeit.repeat(call, timer=time.process_time, repeat=repeat, number=number)) / number


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    use_service_threads(1)
    print_hardware("one thread, CPU time, the least of several runs")
    problem = power_grid("case118", steps=100)
    inputs, outputs = problem.draw(512, seed=0)

    print_header("Fit, ms", "Rows", *FITS, "POT", "One Adam run")
    for count in (8, 32, 128, 512):
        rows, test = (problem, inputs[:count], outputs[:count]), (inputs[:1], outputs[:1])
        times = [seconds(partial(fit, *rows), 3) for fit in (*FITS.values(), partial(gaussian_map, test=test))]
        times.append(seconds(partial(fine_tune, *rows, test, "all", 1e-3), 1))
        print_row(count, *(1e3 * each for each in times))

    print_header("Serving a calibration fitted to 32 rows, range check included, µs", "Rows", *FITS)
    corrections = [fit(problem, inputs[:32], outputs[:32]).to(None) for fit in FITS.values()]
    for count in (1, 256):
        rows = inputs[:count].numpy(), outputs[:count].numpy()
        print_row(count, *(1e6 * seconds(partial(each.apply, *rows), 5, 20) for each in corrections))


if __name__ == "__main__":
    main()

"""Time every method through every interface at three sizes, and check the service's latency targets.

The targets need wrk on PATH.
"""

import argparse
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.breadth.methods import survey_methods
from benchmarks.breadth.subjects import FAMILIES, SIZES
from benchmarks.breadth.targets import check_targets
from benchmarks.problems import TRUSTED_STEPS
from benchmarks.report import print_hardware
from benchmarks.timing import use_service_threads
from calibrant import CalibrantWarning
from calibrant.settings import Settings

LEGEND = f"""
Times are medians of one caller's wall-clock time on loopback, with a key and SQLite. JSON, `.npy` and `.npz` time the
round trip alone. OIP (tritonclient), the client and the command (CSV in and out) include their own encoding.
Error is relative to the uncalibrated model's or, over a forecast's first {TRUSTED_STEPS} steps, to the context mean's.
Memory is the peak resident size in a row, and for the service also its rise there. The service's includes its cache
and, once a large fit has started it, its fitting process."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=[*SIZES, "targets"], default=[*SIZES, "targets"])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=[*FAMILIES])
    parser.add_argument("--seconds", type=float, default=0.1, help="to repeat each call for (default: %(default)s)")
    parser.add_argument("--load-seconds", type=int, default=1, help="of each run of wrk (default: %(default)s)")
    arguments = parser.parse_args()

    threads = Settings.from_environment().fit_threads
    use_service_threads(threads)
    warnings.simplefilter("ignore", CalibrantWarning)
    print_hardware(f"{threads} thread(s) for each fit")
    print(LEGEND)
    for case in arguments.cases:
        with TemporaryDirectory() as folder:
            if case == "targets":
                check_targets(Path(folder), arguments.load_seconds)
            else:
                families = [FAMILIES[name] for name in arguments.families]
                survey_methods(Path(folder), SIZES[case], families, arguments.seconds)


if __name__ == "__main__":
    main()

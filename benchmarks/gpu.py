"""Run the GPU tests, then time the CPU against CUDA on the same work, and check that their answers agree.

Each time runs from NumPy arrays on the host to NumPy arrays on the host, as in the service, so it includes transfers.
Models and fitted calibrations are already on their device. `--device cpu` lets CPU tensors stand in for a GPU.
"""

import argparse
import subprocess
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import ROOT
from benchmarks.problems import TRUSTED_STEPS, chaotic_states, correlated_rows, shifted_outputs, write_model
from benchmarks.report import print_hardware, print_header, print_row
from benchmarks.timing import median_ms, use_service_threads
from calibrant.devices import CPU
from calibrant.settings import Settings
from calibrant_models import forecast, surrogate, whitening
from calibrant_models.arrays import place
from calibrant_models.errors import InvalidInputError
from calibrant_models.forecast.contract import ForecastQuery, ForecastSamples
from calibrant_models.hosting import load_model
from calibrant_models.surrogate.contract import SurrogateSamples

OUTPUTS = (60, 512, 4096)
CHANNELS = (3, 60)
CONTEXT, HISTORY, STEPS = 4000, 256, 50
# RMS difference over the answer's spread. The forward pass is float32, and fits can amplify its rounding.
TOLERANCE = 1e-3
# A call that takes longer is timed once. A shorter one first warms up.
LONG_MS = 500


@dataclass(frozen=True)
class Work:
    """`run(device)` is timed, with None for the CPU. `answer` turns its result into the array that is compared."""

    run: Callable
    answer: Callable = np.asarray


def fit(method, samples):
    return method.fit(samples, method.options()).calibration.to(None)


@cache
def model_of(width, gpu):
    """The exact function, and the model as the service holds it."""
    with TemporaryDirectory() as folder:
        return write_model(Path(folder, "mlp"), width), load_model(Path(folder, "mlp"), gpu)


@cache
def labelled_rows(width, count, gpu):
    exact, _ = model_of(width, gpu)
    inputs = exact.draw(count)
    return inputs, shifted_outputs(exact, inputs)


def surrogate_fit(gpu, name, width, count):
    (exact, model), (inputs, outputs) = model_of(width, gpu), labelled_rows(width, count, gpu)
    method, _, unpaired = name.partition(", ")

    def run(device):
        arrays = {} if unpaired else {"inputs": inputs, "predictions": model.predict(place(inputs, device))}
        tensors = {field: place(rows, device or CPU) for field, rows in (arrays | {"outputs": outputs}).items()}
        return fit(surrogate.METHODS[method], SurrogateSamples(source=model.source.to(device or CPU), **tensors))

    queries = exact.draw(64, 1)
    return Work(run, lambda correction: correction.apply(queries, exact(queries))[0])


@cache
def resident(make, gpu, *arguments):
    """The calibration that a fit's work makes, on both devices."""
    calibration = make(gpu, *arguments).run(gpu)
    return {None: calibration, gpu: calibration.to(gpu)}


def surrogate_predict(gpu, name, width, count):
    exact, model = model_of(width, gpu)
    corrections, inputs = resident(surrogate_fit, gpu, name, width, 256), exact.draw(count, 1)

    def run(device):
        rows = place(inputs, device)
        return place(corrections[device].apply(rows, model.predict(rows))[0], None)

    return Work(run)


states_of = cache(chaotic_states)


def forecast_fit(gpu, name, channels, steps):
    states = states_of(steps, channels)
    return Work(
        lambda device: fit(forecast.METHODS[name], ForecastSamples((place(states, device or CPU),))),
        lambda forecaster: forecaster.forecast(ForecastQuery(steps=TRUSTED_STEPS)).outputs[0],
    )


def rollouts(gpu, name, channels, starts, *, context=CONTEXT, steps=STEPS, history=HISTORY):
    forecasters = resident(forecast_fit, gpu, name, channels, context)
    later = states_of(context + history + starts, channels)[context:]
    histories = np.stack([later[start : start + history] for start in range(starts)])

    def run(device):
        query = ForecastQuery(steps=steps, history=place(histories, device))
        return place(forecasters[device].forecast(query).outputs, None)

    return Work(run, lambda outputs: outputs[:, :TRUSTED_STEPS].reshape(-1, channels))


def whitening_fit(gpu, name, rows_per_channel, channels):
    rows = correlated_rows(rows_per_channel * channels, channels)
    return Work(
        lambda device: fit(whitening.METHODS[name], place(rows, device or CPU)), lambda fitted: fitted.apply(rows)
    )


@dataclass(frozen=True)
class Section:
    """`make(gpu, method, width, size)` is the work of one row. `columns` names the width and the size."""

    title: str
    columns: tuple
    make: Callable
    methods: tuple
    widths: tuple
    sizes: tuple


_ROLLED = tuple(name for name in forecast.METHODS if name != "auto")
_STARTS = (1, 16, 128, 1024)
SECTIONS = {
    "predict": Section(
        "Forward pass and correction, fitted on 256 rows",
        ("Outputs", "Rows"),
        surrogate_predict,
        ("auto", "bures"),
        OUTPUTS,
        (1, 16, 128, 1024, 4096),
    ),
    "fit": Section(
        "Surrogate fits",
        ("Outputs", "Rows"),
        surrogate_fit,
        (*surrogate.METHODS, "auto, outputs only"),
        OUTPUTS,
        (32, 256, 2048, 8192),
    ),
    "forecast": Section(
        "Forecast fits", ("Channels", "Steps"), forecast_fit, (*forecast.METHODS,), CHANNELS, (1000, 8000, 64_000)
    ),
    "search": Section(
        "Neighbour search: one step from each start, in a context of 64,000",
        ("Channels", "Starts"),
        partial(rollouts, context=64_000, steps=1, history=32),
        ("dynabase",),
        CHANNELS,
        (*_STARTS, 8192),
    ),
    "rollout": Section(
        f"Rollouts of {STEPS} steps, from a context of {CONTEXT:,}",
        ("Channels", "Starts"),
        rollouts,
        _ROLLED,
        CHANNELS,
        _STARTS,
    ),
    "whiten": Section(
        "The whitening solver", ("Rows a channel", "Channels"), whitening_fit, ("anchored",), (4,), (60, 256, 512, 1024)
    ),
}


def measure(work, device, seconds):
    milliseconds, result = median_ms(partial(work.run, device), 0)
    if milliseconds < LONG_MS:
        milliseconds, result = median_ms(partial(work.run, device), seconds)
    return milliseconds, work.answer(result)


def climb(section, method, width, gpu, arguments):
    """Print a row for each size, until one is too slow to go on from. Returns whether all were right."""
    right = True
    for size in section.sizes[: arguments.sizes]:
        label = (method, f"{width:,}", f"{size:,}")
        try:
            work = section.make(gpu, method, width, size)
            (host, expected), (device, found) = (measure(work, each, arguments.seconds) for each in (None, gpu))
        except InvalidInputError as error:
            print_row(*label, None, None, None, f"refused: {error.code}")
            return right and error.code == "too_wide"
        except Exception as error:
            traceback.print_exc()
            print_row(*label, None, None, None, f"**failed**: {type(error).__name__}")
            return False
        gap = np.sqrt(np.mean((found - expected) ** 2)) / expected.std()
        agrees = bool(gap < TOLERANCE)
        right &= agrees
        print_row(*label, host, device, f"{host / device:.2f}×", f"{gap:.0e}" if agrees else f"**{gap:.0e}**")
        # A GPU that is slow at one size is mostly paying fixed costs, and may win at the next.
        if max(host, device / 4) > 1e3 * arguments.patience:
            break
    return right


def run_tests():
    """Only the files that have GPU tests are collected, so that the others' packages need not be installed."""
    files = [file for file in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in file.read_text()]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *files]
    return subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode == 0


def warm_up(gpu):
    """Load the device's libraries, which would otherwise be charged to the first fit that needs each."""
    matrix = torch.eye(64, dtype=torch.float64, device=gpu)
    for function in (torch.linalg.eigh, torch.linalg.cholesky, torch.linalg.svd, torch.linalg.qr, torch.linalg.inv):
        function(matrix @ matrix)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda:0", help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=Settings().fit_threads, help="for CPU fits (the service's own)")
    parser.add_argument("--cases", nargs="+", choices=["tests", *SECTIONS], default=["tests", *SECTIONS])
    parser.add_argument("--seconds", type=float, default=0.05, help="to repeat each call for (default: %(default)s)")
    parser.add_argument(
        "--patience", type=float, default=2.0, help="seconds for a call, past which none larger is tried"
    )
    parser.add_argument("--sizes", type=int, metavar="N", help="try only the N smallest sizes")
    parser.add_argument("--widths", type=int, metavar="N", help="try only the N smallest widths")
    arguments = parser.parse_args()
    if arguments.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device; --device cpu tries the benchmark without one")
    return arguments


def main():
    arguments = parse_arguments()
    gpu, passed = arguments.device, []
    use_service_threads(arguments.threads)
    print_hardware(torch.cuda.get_device_name(gpu) if gpu.type == "cuda" else "CPU tensors in place of a GPU")
    print(f"On the CPU, fits have {arguments.threads} thread(s) and predictions have one, as in the service.")
    print("The difference is the RMS between the two devices' answers, over their spread.", flush=True)
    warm_up(gpu)
    for case in arguments.cases:
        if case == "tests":
            passed.append(run_tests())
            continue
        section = SECTIONS[case]
        print_header(section.title, "Method", *section.columns, "CPU ms", "GPU ms", "Speed-up", "Difference")
        for width in section.widths[: arguments.widths]:
            passed += [climb(section, method, width, gpu, arguments) for method in section.methods]
    sys.exit(None if all(passed) else "A test or a case failed, or the devices' answers differed.")


if __name__ == "__main__":
    main()

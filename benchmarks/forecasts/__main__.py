"""Forecast accuracy. Install benchmarks/forecasts/requirements.txt first; Chronos is fetched from Hugging Face."""

import argparse

from benchmarks import ROOT
from benchmarks.forecasts import chaos, latent, measured
from benchmarks.report import print_hardware
from benchmarks.timing import use_service_threads

PARTS = ["chaos", "measured", "latent"]

parser = argparse.ArgumentParser(prog="python -m benchmarks.forecasts", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--systems", type=int, default=20, help="chaotic systems")
parser.add_argument("--trajectories", type=int, default=1000, help="short trajectories for the latent part")
arguments = parser.parse_args()

use_service_threads(1)
print_hardware()
if "chaos" in arguments.parts:
    (ROOT / "docs/images").mkdir(exist_ok=True)
    chaos.run(arguments.systems, ROOT / "docs/images")
if "measured" in arguments.parts:
    measured.run()
if "latent" in arguments.parts:
    latent.run(arguments.trajectories)

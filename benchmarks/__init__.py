"""Run each benchmark from the repository's root, as `python -m benchmarks.NAME`."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]

# Benchmarks start services and write models with the tests' helpers, which are imported as `support`.
sys.path.append(str(ROOT / "tests"))

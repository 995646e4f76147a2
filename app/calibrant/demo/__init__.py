"""The demo, and the simulators behind it, which benchmarks and examples use too."""

from calibrant.demo.lorenz import lorenz63
from calibrant.demo.power_flow import Cases, Grid

__all__ = ["Cases", "Grid", "lorenz63"]

"""Prometheus metrics for the service and for each domain. docs/metrics.md lists them."""

from calibrant.monitoring.drift import Baseline
from calibrant.monitoring.monitor import CONTENT_TYPE, Monitor

__all__ = ["CONTENT_TYPE", "Baseline", "Monitor"]

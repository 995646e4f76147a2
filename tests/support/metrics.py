"""Read /metrics, and find the deployment files and the tools that check them."""

import shutil
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]


class Scrape:
    """One body of /metrics."""

    def __init__(self, body):
        self.families = list(text_string_to_metric_families(body.decode()))
        self.samples = [sample for family in self.families for sample in family.samples]

    def select(self, name, **labels):
        return [sample for sample in self.samples if sample.name == name and labels.items() <= sample.labels.items()]

    def value(self, name, **labels):
        (sample,) = self.select(name, **labels)
        return sample.value

    def domains(self, name="calibrant_calibration_version"):
        return {sample.labels["domain"] for sample in self.select(name)}


def tool(name):
    """The path of a program, without which the test is skipped."""
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")

"""Markdown tables, and the hardware that their figures come from."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path


def print_hardware(*extras):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    facts = [
        processor[1] if processor else platform.machine(),
        f"{len(os.sched_getaffinity(0))} cores",
        f"{memory:.0f} GiB",
        f"Python {platform.python_version()}",
        *(f"{package} {version(package)}" for package in ("torch", "onnxruntime")),
        *extras,
    ]
    print(", ".join(facts) + ".", flush=True)


def print_header(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns), flush=True)


def print_row(*cells):
    """Floats get three significant digits, and None leaves its cell empty."""
    print("| " + " | ".join(map(_cell, cells)) + " |", flush=True)


def figure(value):
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _cell(value):
    if value is None:
        return ""
    return figure(value) if isinstance(value, float) else str(value)

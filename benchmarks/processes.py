"""What a process and all of its descendants cost, on Linux."""

import re
from pathlib import Path

import psutil

MIB = 2**20


def family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(process):
    """User and system time, that of descendants which have ended included."""
    return sum(sum(member.cpu_times()[:4]) for member in family(process))


def resident_mib(process):
    return sum(member.memory_info().rss for member in family(process)) / MIB


def anonymous_mib(process):
    """Resident memory without mapped files, whose idle pages the kernel may drop, which would hide a leak."""
    return sum(info.rss - info.shared for info in (member.memory_info() for member in family(process))) / MIB


def reset_peak(process):
    for member in family(process):
        Path(f"/proc/{member.pid}/clear_refs").write_text("5")


def peak_mib(process):
    """The sum of each member's highest resident memory since `reset_peak`."""
    return sum(peak_in(Path(f"/proc/{member.pid}/status").read_text()) for member in family(process))


def peak_in(status):
    """The highest resident memory in the text of a /proc status file, in MiB."""
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) / 1024

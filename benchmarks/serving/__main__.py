"""Serve one MLP and 64 affine calibrations on Calibrant, mosec and MLServer, and load each in turn with wrk.

Calibrant runs as it is deployed: with a key, metrics, validation and a store. Each peer's file says how it is tuned.
It needs wrk and redis-server on PATH. MLServer's pins conflict with Calibrant's, so the peers get an environment
of their own, which borrows torch and ONNX Runtime from the project's. From that environment:

    python -m venv --upgrade-deps .venv-peers
    .venv-peers/bin/python -m pip install -r benchmarks/requirements-peers.txt
    SITE='import site; print(site.getsitepackages()[0])'
    python -c "$SITE" > "$(.venv-peers/bin/python -c "$SITE")/project.pth"
"""

import argparse
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import ROOT
from benchmarks.load import Load, run_load
from benchmarks.report import print_hardware, print_header, print_row
from benchmarks.serving.servers import MLServer, Mosec, Server, add_model, calibrant, calibrant_on_redis, peer
from benchmarks.serving.workload import CASES, Case, Workload

OURS = {
    "sqlite": ("Calibrant, SQLite", calibrant),
    "redis": ("Calibrant, Redis", calibrant_on_redis),
    "asgi": ("Calibrant, `--asgi-only`", lambda workload: calibrant(workload, asgi_only=True)),
}
PEERS = {
    "mosec": ("mosec, torch", Mosec, "torch"),
    "mosec-onnx": ("mosec, ONNX Runtime", Mosec, "ONNX Runtime"),
    "mlserver": ("MLServer, torch", MLServer, "torch"),
}
# Outputs are of order 1, and pass through float32.
TOLERANCE = 1e-4


@dataclass
class Entry:
    """One server in one case, at one batch size."""

    title: str
    server: Server
    case: Case
    batch: int | None
    workload: Workload
    loads: list = field(default_factory=list)

    def __post_init__(self):
        self.tables = self.workload.queries[:, : self.case.rows]
        self.posts = [self.server.post(*pair, self.case, self.batch) for pair in enumerate(self.tables)]

    def check(self):
        """Every domain's answer, asked for at the case's concurrency so that batches are checked too."""
        with ThreadPoolExecutor(self.case.connections) as pool:
            answers = list(pool.map(lambda post: self.server.ask(post, self.case), self.posts))
        expected = [self.workload.expected(*pair) for pair in enumerate(self.tables)]
        np.testing.assert_allclose(answers, expected, rtol=0, atol=TOLERANCE, err_msg=self.title)

    def measure(self, seconds):
        port, processes = self.server.service.port, self.server.processes
        self.loads.append(run_load(port, self.posts, processes, connections=self.case.connections, seconds=seconds))

    def median(self):
        return Load(*np.median([astuple(load) for load in self.loads], axis=0))


def run_case(case, servers, workload, arguments):
    entries = [
        Entry(title, server, case, batch, workload)
        for title, server in servers.items()
        for batch in server.batches(case)
    ]
    for entry in entries:
        entry.check()
    for turn in range(arguments.rounds):
        for entry in entries[:: -1 if turn % 2 else 1]:
            entry.measure(arguments.seconds)
    print_header(
        case.title, "Server", "Batch size", "CPU µs a request", "Range", "Requests a second", "p50 ms", "p99 ms"
    )
    for entry in entries:
        entry.check()
        load, cpu = entry.median(), [load.cpu for load in entry.loads]
        spread = f"{min(cpu):,.0f} to {max(cpu):,.0f}"
        print_row(entry.title, entry.batch, load.cpu, spread, load.rate, load.p50 / 1e3, load.p99 / 1e3)
    return entries


def lead(entries, ours, theirs):
    """Our lead in CPU and in rate, each over the peer's batch size that is best for it."""
    (mine,), others = ([entry.median() for entry in entries if entry.title == title] for title in (ours, theirs))
    if not others:
        return None
    cpu, rate = min(load.cpu for load in others), max(load.rate for load in others)
    return f"{cpu / mine.cpu:.2f}× ({mine.rate / rate:.2f}×)"


def print_leads(results, names):
    title = "Calibrant's lead in CPU a request (and in requests a second)"
    print_header(title, "Server", "Against", *(case.title for case in results))
    for theirs in (PEERS[name][0] for name in names if name in PEERS):
        for ours in (OURS[name][0] for name in names if name in OURS):
            print_row(ours, theirs, *(lead(entries, ours, theirs) for entries in results.values()))


def peer_versions(python):
    code = (
        "from importlib.metadata import version; print('mosec', version('mosec') + ', MLServer', version('mlserver'))"
    )
    return subprocess.run([python, "-c", code], check=True, capture_output=True, text=True).stdout.strip()


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=2, help="of each run (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=4, help="runs of each server in each case (default: %(default)s)")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[*CASES])
    parser.add_argument("--servers", nargs="+", choices=OURS | PEERS, default=[*OURS, *PEERS])
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers/bin/python", help="the peers' interpreter")
    arguments = parser.parse_args()
    if PEERS.keys() & arguments.servers and not arguments.peers.exists():
        parser.error(f"there is no {arguments.peers}: --help says how to set the peers up")
    return arguments


def main():
    arguments = parse_arguments()
    cases, python = [CASES[name] for name in arguments.cases], arguments.peers.absolute()
    print_hardware(*([peer_versions(python)] if PEERS.keys() & arguments.servers else []))
    print(f"Medians of {arguments.rounds} interleaved rounds of {arguments.seconds} s. wrk shares the cores.")
    print("CPU is that of all of a server's processes, Redis included.")
    with ExitStack() as stack:
        workload = Workload(Path(stack.enter_context(TemporaryDirectory())))
        add_model(workload.folder)
        servers = {}
        for name in arguments.servers:
            if name in OURS:
                title, start = OURS[name]
                servers[title] = stack.enter_context(start(workload))
            else:
                title, kind, runtime = PEERS[name]
                servers[title] = stack.enter_context(peer(kind, runtime, python, workload, cases))
        results = {case: run_case(case, servers, workload, arguments) for case in cases}
    print_leads(results, arguments.servers)


if __name__ == "__main__":
    main()

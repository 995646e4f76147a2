"""Load a loopback port with wrk, which costs far less than the servers that it measures."""

import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from benchmarks.processes import cpu_seconds

KEY = "benchmark-key"
AUTHORIZATION = {"Authorization": f"Bearer {KEY}"}
_SCRIPT = Path(__file__).with_suffix(".lua")


def as_json(**fields):
    return orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)


@dataclass(frozen=True)
class Post:
    target: str
    body: bytes
    headers: dict = field(default_factory=dict)

    def raw(self):
        headers = {"Host": "127.0.0.1", "Content-Length": len(self.body), **self.headers}
        lines = [f"POST {self.target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode() + self.body


@dataclass(frozen=True)
class Load:
    """`cpu` is the server's for each request. It and the latencies are in microseconds.

    wrk's percentiles count the requests that a stalled connection would have sent, so a rare stall weighs on p99.
    """

    cpu: float
    rate: float
    p50: float
    p99: float


def run_load(port, posts, processes, *, connections, seconds):
    """Send `posts` in rotation to the server that `processes` make up. Any failed request is an error."""
    with TemporaryDirectory() as folder:
        files = [Path(folder, str(index)) for index in range(len(posts))]
        for file, post in zip(files, posts, strict=True):
            file.write_bytes(post.raw())
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", _SCRIPT]
        before = sum(map(cpu_seconds, processes))
        done = subprocess.run([*command, f"http://127.0.0.1:{port}", "--", *files], check=True, capture_output=True)
        spent = sum(map(cpu_seconds, processes)) - before
    summary = json.loads(done.stdout.splitlines()[-1])
    assert summary["requests"] and not summary["errors"], done.stdout.decode()
    rate = 1e6 * summary["requests"] / summary["microseconds"]
    return Load(1e6 * spent / summary["requests"], rate, float(summary["p50"]), float(summary["p99"]))

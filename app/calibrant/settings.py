"""The service's settings. Each is a `CALIBRANT_*` variable and, unless it is a secret, an option of `serve`."""

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from platformdirs import user_data_path

from calibrant.errors import InvalidRequestError

_DATA = user_data_path("calibrant", appauthor=False)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError("it must be at least 1")
    return int(text)


def port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise ValueError("it must be from 0 to 65535")
    return int(text)


def seconds(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise ValueError("it must be 0 or more")
    return float(text)


def switch(text: str) -> bool:
    if text.lower() not in ("1", "true", "0", "false"):
        raise ValueError("it must be true or false")
    return text.lower() in ("1", "true")


def _setting(default: Any, parse: Callable[[str], Any], about: str, *, secret: bool = False) -> Any:
    return dataclasses.field(default=default, repr=False, metadata={"parse": parse, "about": about, "secret": secret})


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = _setting("127.0.0.1", str, "address to listen on")
    port: int = _setting(8000, port, "port to listen on")
    models: Path = _setting(_DATA / "models", Path, "folder of model folders")
    store: str = _setting(f"sqlite:///{_DATA / 'calibrations.db'}", str, "sqlite:///PATH or a Redis URL")
    device: str = _setting("auto", str, "auto (CUDA where it pays), cpu, cuda or cuda:N")
    workers: int = _setting(1, positive, "serving processes")
    api_key: str | None = _setting(None, str, "key that may read and write", secret=True)
    read_key: str | None = _setting(None, str, "key that may only read, predict and evaluate", secret=True)
    allow_unauthenticated: bool = _setting(False, switch, "listen beyond loopback although no key is set")
    allowed_hosts: str = _setting("", str, "host names, comma-separated, that browsers may use when no key is set")
    asgi_only: bool = _setting(False, switch, "answer /predict through ASGI, not in the HTTP protocol class")
    access_log: bool = _setting(False, switch, "log successful predictions too")
    keep_versions: int = _setting(10, positive, "newest versions kept for each domain; pinned and active ones stay")
    cache_bytes: int = _setting(512 * 2**20, positive, "bytes of calibrations that each process caches")
    max_stale: float = _setting(300.0, seconds, "seconds for which cached domains answer while the store is down")
    fit_threads: int = _setting(min(8, max(1, (os.cpu_count() or 2) // 2)), positive, "CPU threads for each fit")
    max_fits: int = _setting(64, positive, "calibrations running or waiting in each process")
    max_pending: int = _setting(512, positive, "predictions running or waiting in each process")
    max_wait: float = _setting(2.0, seconds, "seconds for which a prediction may wait for its turn")
    max_silence: float = _setting(30.0, seconds, "seconds for which a client may pause while it sends a body")
    max_body_bytes: int = _setting(128 * 2**20, positive, "bytes in a request body")
    max_width: int = _setting(65_536, positive, "inputs or outputs in a row")
    max_rows: int = _setting(100_000, positive, "calibration rows in a domain")
    max_trajectory_steps: int = _setting(1_000_000, positive, "trajectory steps in a domain")
    max_channels: int = _setting(256, positive, "channels in a trajectory")
    max_steps: int = _setting(100_000, positive, "steps in a forecast")
    max_values: int = _setting(2**25, positive, "numbers in one request, or in one domain's samples")
    max_answer_values: int = _setting(2**24, positive, "numbers in one answer")
    max_metric_domains: int = _setting(200, positive, "domains that /metrics describes")

    @classmethod
    def from_environment(cls, **given: Any) -> Self:
        """Settings from `given` where it is not None, then from the environment, then from the defaults."""
        values = {name: value for name, value in given.items() if value is not None}
        for field in dataclasses.fields(cls):
            text = os.environ.get(variable(field.name))
            if text and field.name not in values:
                try:
                    values[field.name] = field.metadata["parse"](text)
                except ValueError as error:
                    raise InvalidRequestError("invalid_setting", f"{variable(field.name)}={text}: {error}") from None
        return cls(**values)


def variable(name: str) -> str:
    """The environment variable of a setting."""
    return f"CALIBRANT_{name.upper()}"

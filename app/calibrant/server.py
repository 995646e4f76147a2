"""Run the application under uvicorn."""

import gc
import logging
import socket
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from calibrant.app import create_app
from calibrant.devices import Devices
from calibrant.process import prepare_process
from calibrant.settings import Settings
from calibrant.web.asgi_front import AsgiFront
from calibrant.web.gate import check_exposure
from calibrant_store import open_store, redact

log = logging.getLogger(__name__)

_PROTOCOL_FRONT_TESTED_ON = ("0.58.0",)
# Longer than a load balancer's usual 60 s, so that it never reuses a connection just as it is being closed.
_KEEP_ALIVE_SECONDS = 75
_DRAIN_SECONDS = 25
# A worker that is importing torch or parsing a large body is slow to answer its supervisor.
_WORKER_PATIENCE_SECONDS = 60


def serve(settings: Settings) -> None:
    """Serve until a signal comes, then finish the requests in hand."""
    prepare_process(settings)
    # Faults of set-up are found here, where they end the command with one line.
    check_exposure(settings)
    if settings.device != "auto":
        Devices.named(settings.device)
    open_store(settings.store).close()
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    with socket.create_server((settings.host, settings.port), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Otherwise a client that stops reading holds its answer in this process's memory for ever.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(1000 * settings.max_silence))
        protocol = choose_protocol(settings, uvicorn.__version__)
        facts = {"port": listener.getsockname()[1], "models": settings.models, "store": redact(settings.store)}
        log.info(
            "serving", extra={"host": settings.host, **facts, "front": "asgi" if protocol == "auto" else "protocol"}
        )
        if settings.workers == 1:
            uvicorn.Server(_config(settings, protocol, None)).run([listener])
        else:
            with TemporaryDirectory(prefix="calibrant-") as shared:
                Multiprocess(_config(settings, protocol, Path(shared)), sockets=[listener]).run()


def choose_protocol(settings: Settings, uvicorn_version: str) -> Any:
    if settings.asgi_only or uvicorn_version not in _PROTOCOL_FRONT_TESTED_ON:
        return "auto"
    return "calibrant.web.protocol_front:ProtocolFront"


def _config(settings: Settings, protocol: Any, shared: Path | None) -> uvicorn.Config:
    return uvicorn.Config(
        partial(_start_worker, settings, shared),
        factory=True,
        interface="asgi3",
        http=protocol,
        ws="none",
        lifespan="on",
        workers=settings.workers,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        timeout_worker_healthcheck=_WORKER_PATIENCE_SECONDS,
    )


def _start_worker(settings: Settings, shared: Path | None) -> AsgiFront:
    prepare_process(settings)
    app = create_app(settings, shared=shared)
    # A full collection would otherwise walk all of torch's objects, and stall predictions for about 100 ms.
    gc.freeze()
    return app

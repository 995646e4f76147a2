"""The blocking and the asynchronous client."""

import functools
import inspect
import os
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from calibrant.client import calls
from calibrant.client.exchange import Attempts, Call, Reply, describe_stranger
from calibrant.client.network import AsyncNetwork, Network, check_url
from calibrant.client.results import Calibration, Evaluation, Prediction
from calibrant.errors import CalibrantError, InvalidRequestError, MalformedRequestError
from calibrant.settings import Settings

if TYPE_CHECKING:
    from calibrant.client.embedded import AsyncEmbedded, Embedded

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_TIMEOUT = 300.0


class _Base(ABC):
    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        retries: int = 3,
        settings: Settings | None = None,
    ) -> None:
        """Talk to the service at `url` (else CALIBRANT_URL, else this machine) with `api_key` (else CALIBRANT_API_KEY).

        `timeout` is the seconds that a request may take with all its `retries`. Only a service that is overloaded
        or out of reach is tried again. With `settings`, the service runs in this process: see `in_process`.
        """
        key = (os.environ.get("CALIBRANT_API_KEY", "") if api_key is None else api_key).strip()
        if not (key.isascii() and key.isprintable()):
            raise InvalidRequestError("invalid_key", "the API key must be printable ASCII")
        if not 0 < timeout < 1e9:
            raise InvalidRequestError("invalid_field", "timeout must be a positive number of seconds")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._timeout, self._retries = timeout, retries
        if settings is None:
            self._connect(check_url(url or os.environ.get("CALIBRANT_URL") or DEFAULT_URL))
        else:
            self._embed(settings)

    @classmethod
    def in_process(
        cls, models: str | Path | None = None, store: str | None = None, *, timeout: float = 86_400, **settings: Any
    ) -> Self:
        """A client with the service inside this process: the same calls, with no server to start.

        `models`, `store` and other `settings` default as they do for `calibrant serve`.
        """
        chosen = Settings.from_environment(models=None if models is None else Path(models), store=store, **settings)
        return cls(api_key=chosen.api_key or chosen.read_key or "", timeout=timeout, settings=chosen)

    @abstractmethod
    def _connect(self, url: str) -> None: ...

    @abstractmethod
    def _embed(self, settings: Settings) -> None: ...

    def _attempts(self, call: Call[T]) -> Attempts[T]:
        return Attempts(call, self._headers, self._timeout, self._retries)


def _read(call: Call[T], reply: Reply) -> T | Call[T]:
    """The result, with its warnings raised at the line that called the client."""
    try:
        result = call.read(reply)
    except (ValueError, LookupError, TypeError, MalformedRequestError) as error:
        raise CalibrantError("unexpected_answer", describe_stranger(reply)) from error
    if isinstance(result, Prediction | Evaluation) or (call.writes and isinstance(result, Calibration)):
        for warning in result.warnings:
            warnings.warn(warning, stacklevel=3)
    return result


def _document(method: Any, build: Callable[..., Any]) -> None:
    """Give a method its call's name, docstring and arguments, for `help` and notebooks."""
    functools.update_wrapper(method, build, assigned=("__name__", "__qualname__", "__doc__"))
    signature = inspect.signature(build)
    method.__signature__ = signature.replace(
        parameters=[inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *signature.parameters.values()],
        return_annotation=signature.return_annotation.__args__[0],
    )


def _blocking(build: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        result: T | Call[T] = build(*arguments, **keywords)
        while isinstance(result, Call):
            attempts = self._attempts(result)
            while not isinstance(reply := self._transport.send(attempts), Reply) or reply.status != 200:
                time.sleep(attempts.pause_after(reply))
            result = _read(result, reply)
        return result

    _document(method, build)
    return method


def _awaited(build: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        result: T | Call[T] = build(*arguments, **keywords)
        while isinstance(result, Call):
            attempts = self._attempts(result)
            while not isinstance(reply := await self._transport.send(attempts), Reply) or reply.status != 200:
                import asyncio  # Blocking clients, such as the commands, start sooner without it.

                await asyncio.sleep(attempts.pause_after(reply))
            result = _read(result, reply)
        return result

    _document(method, build)
    return method


class Client(_Base):
    """A client that threads may share.

    >>> with Client("http://127.0.0.1:8000") as client:
    ...     client.calibrate("grid", "line-6-out", inputs=x, outputs=y)
    ...     client.predict("grid", "line-6-out", new_x).outputs
    """

    calibrate = _blocking(calls.calibrate)
    predict = _blocking(calls.predict)
    evaluate = _blocking(calls.evaluate)
    models = _blocking(calls.models)
    model = _blocking(calls.model)
    domains = _blocking(calls.domains)
    domain = _blocking(calls.domain)
    charts = _blocking(calls.charts)
    versions = _blocking(calls.versions)
    rollback = _blocking(calls.rollback)
    refit = _blocking(calls.refit)
    pin = _blocking(calls.pin)
    unpin = _blocking(calls.unpin)
    delete = _blocking(calls.delete)
    health = _blocking(calls.health)
    metrics = _blocking(calls.metrics)

    def _connect(self, url: str) -> None:
        self._transport: Network | Embedded = Network(url)

    def _embed(self, settings: Settings) -> None:
        from calibrant.client.embedded import Embedded

        self._transport = Embedded(settings)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base):
    """`Client`'s calls as coroutines, for one asyncio event loop."""

    calibrate = _awaited(calls.calibrate)
    predict = _awaited(calls.predict)
    evaluate = _awaited(calls.evaluate)
    models = _awaited(calls.models)
    model = _awaited(calls.model)
    domains = _awaited(calls.domains)
    domain = _awaited(calls.domain)
    charts = _awaited(calls.charts)
    versions = _awaited(calls.versions)
    rollback = _awaited(calls.rollback)
    refit = _awaited(calls.refit)
    pin = _awaited(calls.pin)
    unpin = _awaited(calls.unpin)
    delete = _awaited(calls.delete)
    health = _awaited(calls.health)
    metrics = _awaited(calls.metrics)

    def _connect(self, url: str) -> None:
        self._transport: AsyncNetwork | AsyncEmbedded = AsyncNetwork(url)

    def _embed(self, settings: Settings) -> None:
        from calibrant.client.embedded import AsyncEmbedded

        self._transport = AsyncEmbedded(settings)

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

"""The predict core, behind every front and format.

Requests that are ready in one tick of the event loop are answered together, with no timer. Each is decoded and
checked alone, so a bad one cannot fail its neighbours; those of one surrogate then share a forward pass.
Whatever would block the loop, whether the store or long work, continues in a task.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Coroutine
from typing import Any

from calibrant.core.lanes import Lane, overloaded
from calibrant.core.targets import Target, Targets
from calibrant.hosted.base import QUICK_SECONDS, Job
from calibrant.hosted.surrogate import HostedSurrogate, SurrogateJob
from calibrant.monitoring import Monitor
from calibrant.settings import Settings
from calibrant.wire.formats import Format, Headers, Prediction
from calibrant.wire.requests import PredictRequest, validate

# A tick is kept short because the loop accepts one connection in each. A burst then reaches this queue, which can
# refuse it, and does not wait unseen in the kernel.
_TICK_SECONDS = 0.002
_SECONDS_PER_REQUEST = 1e-5
_SECONDS_PER_BODY_BYTE = 1e-9
# Refusals are paced. Sent at once, they let clients that retry at once take the whole loop, and nothing is served.
_SECONDS_PER_REFUSAL = 2e-4
_LONGEST_REFUSAL = 1.0


class Ticket(ABC):
    """One request's passage. Exactly one of `succeed` and `fail` is called, on the event loop; neither may raise."""

    __slots__ = ("body", "format", "queued", "request", "target")

    format: Format
    # The predictor fills these in as the request advances.
    body: bytes
    queued: float
    request: PredictRequest
    target: Target

    def forget(self) -> None:
        """Drop the request, which may be far larger than its answer."""
        self.body, self.request, self.target = b"", None, None  # type: ignore[assignment]

    @abstractmethod
    def succeed(self, headers: Headers, body: bytes) -> None: ...

    @abstractmethod
    def fail(self, error: Exception) -> None: ...


_Batch = list[tuple[Ticket, SurrogateJob]]


class Predictor:
    def __init__(self, settings: Settings, targets: Targets, lane: Lane, monitor: Monitor) -> None:
        self._settings, self._targets, self._lane, self._monitor = settings, targets, lane, monitor
        # Each ticket is queued with whether its request and target are known already.
        self._queue: deque[tuple[Ticket, bool]] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._scheduled = False
        self._last_caller: object = None
        self._next_refusal = 0.0

    def submit(self, ticket: Ticket, body: bytes, caller: object = None) -> None:
        """A `caller` that also sent the last request has nobody to batch with, and is answered without waiting."""
        alone, self._last_caller = caller is not None and caller == self._last_caller, caller
        ticket.body, ticket.queued = body, time.monotonic()
        if len(self._queue) + len(self._tasks) >= self._settings.max_pending:
            self._refuse(ticket)
        elif ticket.format.is_quick(body):
            self._queue.append((ticket, False))
            if alone and not self._scheduled:
                self._tick()
            else:
                self._schedule()
        else:
            self._continue(ticket, self._answer_large(ticket))

    def _refuse(self, ticket: Ticket) -> None:
        now, ticket.body = ticket.queued, b""
        self._next_refusal = min(max(self._next_refusal, now) + _SECONDS_PER_REFUSAL, now + _LONGEST_REFUSAL)
        asyncio.get_running_loop().call_later(self._next_refusal - now, ticket.fail, overloaded("predictions"))

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._tick)

    def _tick(self) -> None:
        self._scheduled = False
        batches: dict[HostedSurrogate, _Batch] = {}
        queue, spent, overdue = self._queue, 0.0, time.monotonic() - self._settings.max_wait
        while queue and spent < _TICK_SECONDS:
            ticket, resolved = queue.popleft()
            spent += _SECONDS_PER_REQUEST + len(ticket.body) * _SECONDS_PER_BODY_BYTE
            try:
                if not resolved and not self._resolve_at_once(ticket, overdue):
                    continue
                job = self._plan(ticket)
                if job.seconds > QUICK_SECONDS:
                    self._continue(ticket, self._answer_in_thread(ticket, job))
                    continue
                spent += job.seconds
                if type(job) is SurrogateJob:
                    batches.setdefault(job.model, []).append((ticket, job))
                else:
                    self._deliver(ticket, *self._encode(ticket, job.run()))
            except Exception as error:
                ticket.fail(error)
        if queue:
            self._schedule()
        for model, batch in batches.items():
            self._answer_batch(model, batch)

    def _resolve_at_once(self, ticket: Ticket, overdue: float) -> bool:
        """Decode the request and find its target. If that needs a wait, a task takes over and queues it again."""
        if ticket.queued < overdue:
            raise overloaded("predictions")
        self._decode(ticket)
        target = self._targets.held(ticket.request, ticket.queued)
        if target is None:
            self._continue(ticket, self._requeue_when_resolved(ticket))
            return False
        ticket.target = target
        return True

    def _answer_batch(self, model: HostedSurrogate, batch: _Batch) -> None:
        jobs = [job for _, job in batch]
        try:
            inputs, predictions = model.forward(jobs)
            screened = model.screen(jobs, inputs)
        except Exception as error:
            if len(batch) == 1:
                batch[0][0].fail(error)
            else:  # A user's model may refuse one request's values, so each gets a pass of its own.
                for entry in batch:
                    self._answer_batch(model, [entry])
            return
        self._monitor.batch(len(batch))
        stop = 0
        for (ticket, job), familiar in zip(batch, screened, strict=True):
            start, stop = stop, stop + len(job.inputs)
            try:
                prediction = job.finish(inputs[start:stop], predictions[start:stop], familiar)
                self._deliver(ticket, *self._encode(ticket, prediction))
            except Exception as error:
                ticket.fail(error)

    async def _requeue_when_resolved(self, ticket: Ticket) -> None:
        ticket.target = await self._targets.fetch(ticket.request, ticket.queued)
        self._queue.appendleft((ticket, True))
        self._schedule()

    async def _answer_large(self, ticket: Ticket) -> None:
        await self._lane.run(lambda: self._decode(ticket))
        ticket.target = await self._targets.fetch(ticket.request, ticket.queued)
        await self._answer_in_thread(ticket, None)

    async def _answer_in_thread(self, ticket: Ticket, job: Job | None) -> None:
        self._deliver(ticket, *await self._lane.run(lambda: self._encode(ticket, (job or self._plan(ticket)).run())))

    def _continue(self, ticket: Ticket, work: Coroutine[Any, Any, None]) -> None:
        async def run() -> None:
            try:
                await work
            except Exception as error:
                ticket.fail(error)
            finally:  # A done callback would come a tick later, and count a requeued ticket twice.
                self._tasks.discard(task)

        task = asyncio.create_task(run())
        self._tasks.add(task)

    def _decode(self, ticket: Ticket) -> None:
        ticket.request = validate(PredictRequest, ticket.format.decode(ticket.body, self._settings))

    @staticmethod
    def _plan(ticket: Ticket) -> Job:
        model = ticket.target.model
        model.check_fields(ticket.request)
        return model.plan(ticket.request, ticket.target.fitted)

    @staticmethod
    def _encode(ticket: Ticket, prediction: Prediction) -> tuple[Prediction, Headers, bytes]:
        return prediction, *ticket.format.encode(ticket.target.label(prediction))

    def _deliver(self, ticket: Ticket, prediction: Prediction, headers: Headers, body: bytes) -> None:
        model, key, fitted, _, _ = ticket.target
        if key and fitted and type(model) is HostedSurrogate and ticket.request.version is None:
            outputs = prediction.arrays["outputs"]
            flat = outputs if outputs.ndim == 2 else outputs.reshape(len(outputs), -1)
            self._monitor.served(key, fitted.baseline, flat, prediction.unfamiliar_rows)
        ticket.succeed(headers, body)

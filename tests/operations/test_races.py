"""Interleavings that real traffic meets too rarely for a test, forced on a service in this process."""

import asyncio
import json
import threading
from contextlib import closing

import numpy as np
import pytest

from calibrant.app import create_app
from calibrant.core.fitter import Fitter, Order
from calibrant.core.service import Service
from calibrant.lease import LEASE
from calibrant.settings import Settings
from calibrant.wire.formats import Format
from calibrant.wire.requests import QueryRequest
from calibrant_store import Key, NotFoundError, Store, StoreUnavailableError, open_store
from support.operations import new_domain

ROWS = np.random.default_rng(0).normal(size=(8, 2)).tolist()


@pytest.fixture
def settings(tmp_path):
    return Settings(models=tmp_path, store=f"sqlite:///{tmp_path}/store.db", device="cpu", max_stale=1)


@pytest.fixture
def service(settings):
    return Service(settings, fit_process=False, shared=None)


@pytest.fixture
def store(settings):
    """Another replica's access to the same store."""
    with closing(open_store(settings.store)) as store:
        yield store


def order(domain, token=None, **fields):
    body = json.dumps({"model": "whiten", "domain": domain, "inputs": ROWS, **fields})
    return Order(token or new_domain(), Format(b""), body.encode())


def fetch(service, domain):
    arrived = asyncio.get_running_loop().time()
    return service.targets.fetch(QueryRequest(model="whiten", domain=domain), arrived)


def run(service, scenario):
    async def main():
        async with service.running():
            await scenario()

    asyncio.run(main())


def test_a_slow_miss_does_not_hide_a_first_calibration_from_later_requests(service, monkeypatch):
    missed, release, record = threading.Event(), threading.Event(), Store.record

    def slow_miss(*arguments):
        try:
            return record(*arguments)
        except NotFoundError:
            missed.set()
            release.wait(30)
            raise

    async def scenario():
        early = asyncio.create_task(fetch(service, "new"))
        await asyncio.to_thread(missed.wait, 30)
        await service.writer.calibrate(order("new"))
        late = asyncio.create_task(fetch(service, "new"))
        await asyncio.sleep(1.5 * LEASE)
        release.set()
        with pytest.raises(NotFoundError):
            await early
        assert (await late).version == 1

    monkeypatch.setattr(Store, "record", slow_miss)
    run(service, scenario)


def test_an_outage_finds_idle_domains_usable_unless_they_were_removed(service, store, monkeypatch):
    def fail(*_):
        raise StoreUnavailableError("down")

    async def scenario():
        for domain in ("idle", "deleted"):
            await service.writer.calibrate(order(domain))
            await fetch(service, domain)
        store.delete(Key("whiten", "deleted"), token="delete")
        await asyncio.sleep(1.2 * service.settings.max_stale)
        for call in ("pointers", "record"):
            monkeypatch.setattr(Store, call, fail)
        await asyncio.sleep(LEASE)
        assert (await fetch(service, "idle")).stale
        with pytest.raises(StoreUnavailableError):
            await fetch(service, "deleted")

    run(service, scenario)


def test_an_append_overtaken_by_its_own_retry_is_no_conflict(service, settings, store, monkeypatch):
    fitter, record = Fitter(settings, service.catalog, store, large=True), Store.record
    append = order("domain", append=True, expected_version=1)

    def overtaken(*arguments):
        monkeypatch.undo()
        fitter.fulfil(append)
        return record(*arguments)

    async def scenario():
        await service.writer.calibrate(order("domain"))
        monkeypatch.setattr(Store, "record", overtaken)
        answer = await service.writer.calibrate(append)
        assert (answer["version"], answer["n_samples"]) == (2, 2 * len(ROWS))

    run(service, scenario)


def test_a_request_that_outlasts_the_drain_may_be_retried(settings):
    app, sent = create_app(settings), []

    async def send(message):
        sent.append(message)

    async def scenario():
        scope = {"type": "http", "method": "POST", "path": "/calibrate", "query_string": b"", "headers": []}
        request = asyncio.create_task(app(scope, asyncio.Event().wait, send))
        await asyncio.sleep(0)
        request.cancel()
        await asyncio.wait([request])

    run(app._service, scenario)
    assert (sent[0]["status"], json.loads(sent[1]["body"])["error"]["code"]) == (503, "shutting_down")

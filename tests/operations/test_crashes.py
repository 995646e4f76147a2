"""`kill -9` of the service, with one write just acknowledged and another half stored."""

import io
import itertools
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import numpy as np
import psutil
import pytest

from calibrant import Client
from calibrant_store import Key, open_store
from support.models import write_surrogate
from support.operations import ROW, calibrate, version
from support.service import serve, wait_for
from support.stores import staged_count

# Rows of several chunks, in a fit that is still small enough to run in the serving process.
ROWS, OUTPUTS = 4000, 100


def write_until_killed(service, outputs, acknowledged):
    with suppress(httpx.TransportError):
        for index in itertools.count():
            body = io.BytesIO()
            np.savez(body, model="wide", domain=str(index), method="diagonal", outputs=outputs)
            headers = {"Content-Type": "application/x-npz"}
            assert version(service.http.post("/calibrate", content=body.getvalue(), headers=headers)) == 1
            acknowledged.append(str(index))


def frozen_during_an_upload(service, store):
    if not staged_count(store):
        return False
    service.process.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(service.process.pid).status() == psutil.STATUS_STOPPED, interval=0.001)
    # With only the first of its chunks staged, the commit cannot be on its way.
    if staged_count(store) == 1:
        return True
    service.process.send_signal(signal.SIGCONT)
    return False


def test_a_crash_keeps_what_was_acknowledged_and_nothing_partial(folder, toy, store_url):
    wide = write_surrogate(folder / "models" / "wide", outputs=OUTPUTS)
    outputs, acknowledged = wide(wide.draw(ROWS)), []
    with ThreadPoolExecutor(1) as thread, serve(folder, store=store_url) as service:
        assert version(calibrate(service, toy, "kept", shift=5)) == 1
        writer = thread.submit(write_until_killed, service, outputs, acknowledged)
        wait_for(lambda: acknowledged or writer.done(), interval=0.001)
        with closing(open_store(store_url)) as store:
            wait_for(lambda: writer.done() or frozen_during_an_upload(service, store), interval=0.0005)
            service.kill()
        writer.result()

    with Client.in_process(models=folder / "models", store=store_url) as restarted:
        assert restarted.predict("toy", "kept", ROW).outputs == pytest.approx(toy(ROW) + 5, abs=0.01)
        assert {entry.domain for entry in restarted.domains("wide")} == set(acknowledged)
        assert restarted.refit("wide", acknowledged[-1]).n_samples == ROWS
        interrupted = str(len(acknowledged))
        assert restarted.calibrate("wide", interrupted, outputs=outputs, method="diagonal").version == 1
    with closing(open_store(store_url)) as store:
        assert store.rows(Key("wide", interrupted), 1) == store.rows(Key("wide", acknowledged[0]), 1)

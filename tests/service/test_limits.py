import signal
import socket
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from support.bodies import NPZ, connect, npz, raw_post, refusal
from support.service import serve, wait_for

KEY = "Authorization: Bearer write-secret"
SERIES = np.sin(np.arange(100) / 3)


@pytest.mark.parametrize("path", ["/predict", "/calibrate"])
def test_a_200_mb_body_is_refused_before_it_is_sent(service, path):
    with connect(service) as wire:
        wire.send(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 200000000\r\n\r\n".encode())
        assert wire.answer()[0] == 413


def test_a_body_cannot_hide_its_size(guarded):
    refusal(guarded.http.post("/predict", content=(b" " * 2**16 for _ in range(40))), 413)
    packed = npz(np.savez_compressed, model="toy", inputs=np.zeros((2**17, 4)))
    assert "unpacks" in refusal(guarded.http.post("/predict", content=packed, headers=NPZ), 413)
    assert "lists" in refusal(guarded.http.post("/predict", content=b'{"inputs":[%b[]]}' % (b"[]," * 2**16)), 422)


def test_each_limit_names_its_setting(guarded, toy, domain):
    guarded.ok("/calibrate", model="toy", domain=domain, outputs=toy.outputs[:40])
    guarded.ok("/calibrate", domain=domain, trajectory=SERIES)
    for path, fields, setting in [
        ("/calibrate", {"model": "toy", "outputs": toy.outputs[:11], "append": True}, "max_rows"),
        ("/calibrate", {"trajectory": np.ones(101), "append": True}, "max_trajectory_steps"),
        ("/calibrate", {"trajectory": np.ones((20, 5))}, "max_channels"),
        ("/calibrate", {"model": "whiten", "inputs": np.ones((1, 65_537))}, "max_width"),
        ("/predict", {"steps": 100_001}, "max_steps"),
        ("/predict", {"steps": 100_000, "paths": 6}, "max_answer_values"),
        ("/predict", {"model": "wide", "domain": None, "inputs": np.ones((300, 2))}, "max_answer_values"),
    ]:
        assert setting in refusal(guarded.post(path, **{"domain": domain, **fields}), 422)


def test_appends_cannot_take_a_domain_past_max_values(tmp_path, models, toy):
    body = npz(model="toy", domain="d", outputs=toy.outputs[:200])
    with serve(tmp_path, models=models, max_values=1000) as service:
        service.http.post("/calibrate", content=body, headers=NPZ).raise_for_status()
        assert "max_values" in refusal(service.http.post("/calibrate?append=true", content=body, headers=NPZ), 422)
        assert service.http.get("/models/toy/domains/d").json()["n_samples"] == 200


def burst(service, request, count):
    """The answers to `count` requests that reach the service together."""
    with ExitStack() as stack:
        wires = [stack.enter_context(connect(service)) for _ in range(count)]
        for wire in wires:
            wire.send(b"GET /health/live HTTP/1.1\r\n\r\n")
            wire.answer()
        service.process.send_signal(signal.SIGSTOP)
        try:
            for wire in wires:
                wire.send(request)
        finally:
            service.process.send_signal(signal.SIGCONT)
        return [wire.answer() for wire in wires]


def test_a_tenfold_burst_sheds_its_excess_and_recovers(guarded, toy, domain):
    for path, fields, capacity in [
        ("/predict", {"model": "toy", "inputs": toy.draw(8)}, 16),
        ("/calibrate", {"domain": domain, "trajectory": SERIES}, 2),
    ]:
        answers = burst(guarded, raw_post(path, KEY, **fields), 10 * capacity)
        statuses = [status for status, _, _ in answers]
        assert set(statuses) == {200, 503} and statuses.count(200) >= capacity
        assert all(headers["retry-after"] for status, headers, _ in answers if status == 503)
        guarded.ok(path, **fields)


def test_200_slow_clients_take_no_turn_and_are_dropped(guarded, toy):
    request = raw_post("/predict", KEY, model="toy", inputs=toy.draw(1))
    with ExitStack() as stack:
        wires = [stack.enter_context(connect(guarded)) for _ in range(200)]
        for wire in wires:
            wire.send(request[:-5])
        guarded.ok("/predict", model="toy", inputs=toy.draw(1))
        assert {wire.answer()[0] for wire in wires} == {408}
        assert all(wire.closed() for wire in wires)


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux's TCP_USER_TIMEOUT")
def test_a_client_that_stops_reading_is_dropped_with_its_answer(guarded):
    def ports():
        return [each.raddr.port for each in psutil.Process(guarded.process.pid).net_connections() if each.raddr]

    with connect(guarded) as wire:
        wire.send(raw_post("/predict", KEY, model="wide", inputs=np.ones((250, 2))))
        assert b"200" in wire.stream.readline()
        wait_for(lambda: wire.socket.getsockname()[1] not in ports(), seconds=20)


def test_large_fits_do_not_starve_predictions_and_their_process_is_replaced(tmp_path, models, toy):
    inputs = toy.draw(20_000)
    large = {"model": "toy", "inputs": inputs, "outputs": toy(inputs) + 1}
    with serve(tmp_path, models=models) as service, ExitStack() as stack:
        service.ok("/calibrate", domain="first", **large)
        worker = max(psutil.Process(service.process.pid).children(), key=lambda child: child.memory_info().rss)
        worker.suspend()
        wires = [stack.enter_context(connect(service)) for _ in range(3)]
        for index, wire in enumerate(wires):
            wire.send(raw_post("/calibrate", domain=f"queued-{index}", **large))
        service.ok("/predict", model="toy", domain="first", inputs=inputs[0])
        service.ok("/calibrate", model="toy", domain="small", outputs=large["outputs"][:32])
        worker.kill()
        assert sorted(wire.answer()[0] for wire in wires) == [200, 200, 503]

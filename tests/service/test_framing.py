"""What a front must get right on a raw connection."""

import json
import signal
import socket
from contextlib import ExitStack

import numpy as np
import pytest

from calibrant.server import choose_protocol
from calibrant.settings import Settings
from support.bodies import connect, raw_post
from support.service import serve, wait_for


def outputs(wire):
    status, _, body = wire.answer()
    assert status == 200, body
    return json.loads(body)["outputs"]


def test_pipelined_requests_are_answered_in_order(service, toy, domain, cases):
    service.ok("/calibrate", model="toy", domain=domain, inputs=cases[0], outputs=toy(cases[0]) + 5)
    rows = toy.draw(3)
    requests = [
        raw_post("/predict", model="toy", domain=domain, inputs=rows[0]),  # Waits for the store.
        raw_post("/predict", model="toy", inputs=rows[1]),
        b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n",
        raw_post("/predict", model="toy", inputs=[1]),
        raw_post("/predict", model="toy", inputs=rows[2]),
    ]
    with connect(service) as wire:
        for _ in range(2):
            wire.send(b"".join(requests))
            np.testing.assert_allclose(outputs(wire), toy(rows[:1]) + 5, atol=1e-3)
            np.testing.assert_allclose(outputs(wire), toy(rows[1:2]), atol=1e-5)
            assert [wire.answer()[0], wire.answer()[0]] == [200, 422]
            np.testing.assert_allclose(outputs(wire), toy(rows[2:]), atol=1e-5)


def test_a_request_may_come_in_any_pieces(service, toy):
    request = raw_post("/predict", model="toy", inputs=toy.draw(1))
    body = request.partition(b"\r\n\r\n")[2]
    chunked = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunked += b"5\r\n%b\r\n%x\r\n%b\r\n0\r\n\r\n" % (body[:5], len(body) - 5, body[5:])
    with connect(service) as wire:
        wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for whole in (request, chunked):
            for index in range(len(whole)):
                wire.send(whole[index : index + 1])
            np.testing.assert_allclose(outputs(wire), toy(toy.draw(1)), atol=1e-5)


def test_expect_continue_and_connection_close(service, toy):
    head, gap, body = raw_post("/predict", "Expect: 100-continue", model="toy", inputs=toy.draw(1)).partition(
        b"\r\n\r\n"
    )
    with connect(service) as wire:
        wire.send(head + gap)
        assert wire.answer()[0] == 100
        wire.send(body)
        first = outputs(wire)
        wire.send(raw_post("/predict", "Connection: close", model="toy", inputs=toy.draw(1)))
        assert outputs(wire) == first and wire.closed()


def test_one_bad_request_never_fails_its_batch(service, toy, domain, cases):
    service.ok("/calibrate", model="toy", domain=domain, inputs=cases[0], outputs=cases[1])
    bad = [{"inputs": [1]}, {"inputs": [3e38, -3e38, 3e38, -3e38]}, {"inputs": [0] * 4, "domain": "never-calibrated"}]
    good = [{"inputs": toy.draw(1 + n % 3, n), "domain": domain if n % 2 else None} for n in range(12)]
    answers = answered_alike_together(service, [{"model": "toy", **fields} for fields in good[:6] + bad + good[6:]])
    assert [status for status, _ in answers[5:10]] == [200, 422, 422, 404, 200]


def test_each_row_of_a_batch_is_held_against_its_own_domain(service, toy, domain):
    for centre in (0, 20):
        inputs = toy.draw(32) + centre
        service.ok("/calibrate", model="toy", domain=f"{domain}-{centre}", inputs=inputs, outputs=toy(inputs) + 1)
    pairs = [(0, 0), (20, 20), (0, 20), (20, 0)]
    requests = [{"model": "toy", "domain": f"{domain}-{centre}", "inputs": [at] * 4} for centre, at in pairs]
    assert [b"extrapolation" in body for _, body in answered_alike_together(service, requests)] == [0, 0, 1, 1]


def answered_alike_together(service, requests):
    """Each request's status and body, which must be the same alone as in one batch."""
    alone = [(response.status_code, response.content) for response in (service.post("/predict", **r) for r in requests)]
    with ExitStack() as stack:
        wires = [stack.enter_context(connect(service)) for _ in requests]
        for wire in wires:
            wire.send(raw_post("/predict", **requests[1]))
            wire.answer()
        service.process.send_signal(signal.SIGSTOP)  # So that all are ready in one tick.
        try:
            for wire, request in zip(wires, requests, strict=True):
                wire.send(raw_post("/predict", **request))
        finally:
            service.process.send_signal(signal.SIGCONT)
        assert [wire.answer()[::2] for wire in wires] == alone
    return alone


def predictions_answered(service):
    series = 'calibrant_requests_total{route="/predict",status="200"} '
    return float(service.http.get("/metrics").text.partition(series)[2].split()[0])


def test_a_client_that_does_not_read_holds_up_only_itself(service):
    count, request = 60, raw_post("/predict", model="wide", inputs=np.ones((16, 2)))
    before = predictions_answered(service)
    with connect(service) as wire:
        for _ in range(count):
            wire.send(request)
            service.http.get("/health/live")
        assert predictions_answered(service) - before < count / 2
        assert len({wire.answer()[2] for _ in range(count)}) == 1


def test_clients_that_leave_early_do_no_harm(service, toy):
    request = raw_post("/predict", model="toy", inputs=toy.draw(1))
    for length in (10, len(request) - 5, len(request)):
        with connect(service) as wire:
            wire.send(request[:length])
    assert service.ok("/predict", model="toy", inputs=toy.draw(1))["outputs"]
    assert "Traceback" not in service.log.read_text()


def test_shutdown_finishes_the_request_in_hand(tmp_path, models, toy, front):
    request = raw_post("/predict", model="toy", inputs=toy.draw(1))
    with serve(tmp_path, models=models, asgi_only=front == "asgi") as service:
        with connect(service) as busy, connect(service) as idle:
            busy.send(request[:-5])
            idle.send(request)
            expected = outputs(idle)
            service.process.terminate()
            assert idle.closed()
            busy.send(request[-5:])
            assert outputs(busy) == expected and busy.closed()
        wait_for(lambda: service.process.poll() is not None)


@pytest.mark.parametrize(("version", "asgi"), [("0.58.0", False), ("0.58.1", True), ("1.0.0", True)])
def test_an_untested_uvicorn_gets_the_asgi_front(version, asgi):
    assert (choose_protocol(Settings(), version) == "auto") == asgi


def test_an_offer_of_http2_does_not_lose_the_body_in_silence(service, toy, front):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAAQAoAAAAAIAAAAA")
    with connect(service) as wire:
        wire.send(raw_post("/predict", *offer, model="toy", inputs=toy.draw(1)))
        if front == "protocol":
            np.testing.assert_allclose(outputs(wire), toy(toy.draw(1)), atol=1e-5)
        else:
            assert b"no Upgrade" in wire.answer()[2]

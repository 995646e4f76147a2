"""Clients that are slow, but never silent for long enough to be dropped, can hold only so much memory."""

import json
import select
from contextlib import ExitStack

import numpy as np
import pytest

from support.bodies import connect, raw_post, refusal
from support.service import wait_for


@pytest.fixture(scope="module")
def services(both_fronts):
    with both_fronts(max_body_bytes=2**21, max_answer_values=2**20) as running:
        yield running


def test_unfinished_bodies_cannot_add_up_without_bound(service):
    fields = {"model": "toy", "inputs": np.full((20_000, 4), 0.015625)}
    request = raw_post("/predict", **fields)
    assert 2**19 < len(request) < 2**20
    with ExitStack() as stack:
        wires = {wire.socket: wire for wire in (stack.enter_context(connect(service)) for _ in range(64))}
        for wire in wires.values():
            wire.send(request[:-5])
        answered, _, _ = select.select(wires, [], [], 20)
        assert {wires[socket].answer()[0] for socket in answered} == {503}
    wait_for(lambda: service.post("/predict", **fields).status_code == 200, seconds=5)


def start_reading(stack, service, count, **fields):
    """Connections on which an answer has begun to arrive."""
    wires = [stack.enter_context(connect(service)) for _ in range(count)]
    for wire in wires:
        wire.send(raw_post("/predict", **fields))
        assert wire.stream.peek(12).startswith(b"HTTP/1.1 200")
    return wires


@pytest.mark.parametrize("finish", ["read", "leave"])
def test_unread_answers_cannot_add_up_without_bound(service, toy, finish):
    fields = {"model": "wide", "inputs": np.ones((500, 2))}
    with ExitStack() as stack:
        wires = start_reading(stack, service, 4, **fields)
        assert "still being read" in refusal(service.post("/predict", **fields), 503)
        service.ok("/predict", model="toy", inputs=toy.draw(1))
        if finish == "read":
            assert len(json.loads(wires[0].answer()[2])["outputs"]) == 500
            service.ok("/predict", **fields)
    wait_for(lambda: service.post("/predict", **fields).status_code == 200, seconds=5)


def test_a_request_whose_answer_is_unread_no_longer_counts_as_a_body_in_hand(service):
    fields = {"model": "toy", "inputs": np.ones((140_000, 4), int)}
    with ExitStack() as stack:
        start_reading(stack, service, 5, **fields)

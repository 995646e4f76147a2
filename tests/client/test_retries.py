"""Retries and timeouts, against a scripted server on loopback."""

import asyncio
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import calibrant
from calibrant import AsyncClient, Client
from calibrant.client import exchange
from support.service import free_port

DELETED = (200, {}, {"model": "m", "domain": "d", "version": None})
BUSY = (503, {}, {"error": {"code": "overloaded", "message": "try later"}})


class Scripted(BaseHTTPRequestHandler):
    """Gives the server's next answer: (status, headers, body), raw bytes, "drop" or "stall"."""

    protocol_version = "HTTP/1.1"

    def do_DELETE(self):
        self.close_connection = True  # Unannounced, as when a service closes an idle connection.
        self.server.seen.append((self.path, self.headers))
        answer = self.server.script.pop(0)
        if answer == "stall":
            self.server.released.wait(30)
        elif isinstance(answer, bytes):
            self.wfile.write(answer)
        elif answer != "drop":
            status, headers, body = answer
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(exchange, "_FIRST_PAUSE", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.seen, server.released = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture(params=["blocking", "async"])
def delete(request):
    def blocking(url, **options):
        with Client(url, **options) as client:
            return client.delete("m", "d")

    async def awaited(url, **options):
        async with AsyncClient(url, **options) as client:
            return await client.delete("m", "d")

    return blocking if request.param == "blocking" else lambda url, **options: asyncio.run(awaited(url, **options))


def test_every_try_at_a_write_has_the_same_token(server, delete):
    server.script = ["drop", BUSY, (502, {}, b"<html>"), DELETED, DELETED]
    assert delete(f"{server.url}/behind/proxy/").domain == "d"
    delete(server.url)
    *tries, later = (headers["Idempotency-Key"] for _, headers in server.seen)
    assert tries == [tries[0]] * 4
    assert later != tries[0]
    assert server.seen[0][0] == "/behind/proxy/models/m/domains/d"


def test_a_connection_that_was_closed_while_idle_costs_no_retry(server):
    server.script = [DELETED, DELETED]
    with Client(server.url, retries=0) as client:
        assert client.delete("m", "d") == client.delete("m", "d")
    assert len(server.seen) == 2


BODY = json.dumps(DELETED[2]).encode()


@pytest.mark.parametrize(
    "raw",
    [
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n%x\r\n%b\r\n0\r\n\r\n"
        % (len(BODY) - 1, BODY[1:]),
        b"HTTP/1.0 200 OK\r\nServer: old\r\n\r\n" + BODY,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY),
    ],
    ids=["chunked", "until closed", "interim"],
)
def test_a_proxy_may_frame_the_answer_in_any_way(server, delete, raw):
    server.script = [raw]
    assert delete(server.url, retries=0).json == DELETED[2]


@pytest.mark.parametrize("raw", [b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n" + BODY, b"-ERR not HTTP\r\n"])
def test_a_cut_or_garbled_answer_is_not_taken_for_a_result(server, delete, raw):
    server.script = [raw] * 2
    with pytest.raises(calibrant.UnavailableError, match="cannot reach"):
        delete(server.url, retries=0)


def test_retries_end_with_the_services_error(server, delete):
    server.script = [BUSY] * 3
    with pytest.raises(calibrant.UnavailableError, match="try later") as raised:
        delete(server.url, retries=2)
    assert (raised.value.code, len(server.seen)) == ("overloaded", 3)


def test_retry_after_is_obeyed(server, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    server.script = [(503, {"Retry-After": "7"}, BUSY[2]), DELETED]
    Client(server.url).delete("m", "d")
    assert pauses == [pytest.approx(7, abs=0.01)]


def test_a_wait_past_the_timeout_is_not_begun(server, delete):
    server.script = [(503, {"Retry-After": "3600"}, BUSY[2])]
    with pytest.raises(calibrant.UnavailableError, match="try later"):
        delete(server.url)


@pytest.mark.parametrize(
    ("answer", "kind", "code"),
    [
        ((409, {}, {"error": {"code": "version_conflict", "message": ""}}), "ConflictError", "version_conflict"),
        ((403, {}, {"error": {"code": "read_only", "message": ""}}), "ForbiddenError", "read_only"),
        ((500, {}, b"oops"), "CalibrantError", "unexpected_answer"),
        ((200, {}, b"<html>Sign in</html>"), "CalibrantError", "unexpected_answer"),
        ((307, {"Location": "/elsewhere"}, b""), "CalibrantError", "unexpected_answer"),
    ],
)
def test_other_failures_are_typed_and_not_retried(server, delete, answer, kind, code):
    server.script = [answer, DELETED]
    with pytest.raises(calibrant.CalibrantError) as raised:
        delete(server.url)
    assert (type(raised.value).__name__, raised.value.code, len(server.seen)) == (kind, code, 1)


def test_a_silent_service_times_out(server, delete):
    server.script = ["stall"] * 4
    with pytest.raises(calibrant.UnavailableError) as raised:
        delete(server.url, timeout=0.1)
    assert raised.value.code == "timeout"


def test_an_absent_service_is_named(delete):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(calibrant.UnavailableError, match=f"cannot reach {url}"):
        delete(url, retries=0)


@pytest.mark.parametrize(
    "options", [{"url": "http://me:secret@127.0.0.1"}, {"url": "ftp://127.0.0.1"}, {"api_key": "secret\nHost: x"}]
)
def test_a_bad_url_or_key_is_refused_without_being_shown(options):
    with pytest.raises(calibrant.InvalidRequestError) as raised:
        Client(**options)
    assert "secret" not in str(raised.value)

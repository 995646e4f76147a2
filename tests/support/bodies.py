"""Request bodies, and a raw connection for tests of framing."""

import http.client
import io
import json
import socket
from contextlib import contextmanager

import numpy as np

NPY = {"Content-Type": "application/x-npy"}
NPZ = {"Content-Type": "application/x-npz"}


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npz(save=np.savez, **members):
    buffer = io.BytesIO()
    save(buffer, **members)
    return buffer.getvalue()


def loaded(response):
    assert response.status_code == 200, response.text
    return np.load(io.BytesIO(response.content))


def refusal(response, status):
    """The code and message of an error that must have `status`."""
    assert response.status_code == status, response.text
    (error,) = response.json().values()
    assert set(error) == {"code", "message"}
    return f"{error['code']}: {error['message']}"


def raw_post(path, *headers, **fields):
    body = json.dumps(fields, default=np.ndarray.tolist).encode()
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


class Wire:
    def __init__(self, connection):
        self.socket, self.stream = connection, connection.makefile("rb")
        self.send = connection.sendall

    def answer(self):
        """The next answer's status, headers and body."""
        status = int(self.stream.readline().split()[1])
        headers = http.client.parse_headers(self.stream)
        return status, headers, self.stream.read(int(headers.get("content-length", 0)))

    def closed(self):
        return self.stream.read(1) == b""


@contextmanager
def connect(service):
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
        wire = Wire(connection)
        with wire.stream:
            yield wire

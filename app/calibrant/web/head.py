"""What a request's line and headers decide. Equal heads decide equally, so a front may reuse one."""

import re
from collections.abc import Callable
from functools import partial

from calibrant.errors import CalibrantError, MalformedRequestError
from calibrant.web.gate import Gate, RequestHeaders
from calibrant.wire.formats import Format, choose_format
from calibrant.wire.oip import HEADER_LENGTH, OipFormat

_INFER = "/v2/models/{model}/infer"
_INFER_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/1)?/infer")
_DATA_ROUTES = ("/predict", "/calibrate", "/evaluate")
_SAFE_ID = re.compile(rb"[\w.:-]{1,100}")


class Head:
    """`route` is the label for metrics. `refusal` is the error to answer without reading the body, if there is one."""

    def __init__(self, gate: Gate, method: str, path: str, query: bytes, headers: RequestHeaders) -> None:
        self._gate, self.method, self.path, self.query, self.headers = gate, method, path, query, headers
        self.length = int(headers.get(b"content-length", 0))
        given_id = headers.get(b"x-request-id")
        self.request_id = given_id if given_id and _SAFE_ID.fullmatch(given_id) else None

        self.new_format: Callable[[], Format]
        if infer := _INFER_PATH.fullmatch(path):
            self.route = _INFER
            self.new_format = partial(OipFormat, query, infer[1], headers.get(HEADER_LENGTH))
        else:
            self.route = path if path in _DATA_ROUTES else "other"
            format = choose_format(headers.get(b"content-type", b""), query)
            self.new_format = lambda: format
        self.predicts = method == "POST" and self.route in ("/predict", _INFER)
        self.writes = method not in ("GET", "HEAD") and self.route not in ("/predict", "/evaluate", _INFER)

        self.may_write = False
        self.refusal: CalibrantError | None = None
        try:
            self.may_write = gate.admit(path, headers, writes=self.writes)
            self.check_size(self.length)
            if self.length and b"upgrade" in headers:  # uvicorn's parser has dropped the body.
                raise MalformedRequestError("malformed_body", "send the request as plain HTTP/1.1, with no Upgrade")
        except CalibrantError as error:
            self.refusal = error

    def check_size(self, size: int) -> None:
        self._gate.check_size(size, carries_data=self.route != "other")

"""Errors, as the service answers them and as the client raises them."""

from typing import ClassVar


class CalibrantError(Exception):
    """`code` is stable, for programs. `message` names the cause and a remedy."""

    status: ClassVar[int] = 500

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class InvalidRequestError(CalibrantError):
    """The data or options cannot be used."""

    status = 422


class MalformedRequestError(InvalidRequestError):
    """The body cannot be parsed."""

    status = 400


class TooLargeError(InvalidRequestError):
    """The body is past its limit."""

    status = 413


class UnauthorizedError(CalibrantError):
    """The key is missing or wrong."""

    status = 401


class ForbiddenError(CalibrantError):
    """A read-only key tried to write, or another site's page made the request."""

    status = 403


class NotFoundError(CalibrantError):
    """No such model, domain, version or route."""

    status = 404


class WrongMethodError(CalibrantError):
    """The route does not take this HTTP method."""

    status = 405


class RequestTimeoutError(CalibrantError):
    """The body stopped arriving."""

    status = 408


class ConflictError(CalibrantError):
    """`expected_version` lost a race, or the calibration belongs to other weights."""

    status = 409


class UnavailableError(CalibrantError):
    """The service is overloaded or cannot reach its store. The request can be retried."""

    status = 503

"""The one table from what the maths, the store and the device raise to the error that users get."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import OutOfMemoryError

from calibrant.errors import CalibrantError, ConflictError, InvalidRequestError, NotFoundError, UnavailableError
from calibrant_models.errors import InvalidInputError
from calibrant_store import errors as store

_STORE: dict[type[Exception], tuple[type[CalibrantError], str]] = {
    store.StoreUnavailableError: (UnavailableError, "store_unavailable"),
    store.NotFoundError: (NotFoundError, "not_found"),
    store.VersionConflictError: (ConflictError, "version_conflict"),
    store.UnreadableRecordError: (ConflictError, "unreadable_record"),
    store.StoreError: (InvalidRequestError, "invalid_store"),
}
# torch on a CPU, ONNX Runtime and `threading` have no class for running out of memory, only these words.
_OUT_OF_MEMORY = ("DefaultCPUAllocator", "bad_alloc", "Failed to allocate memory", "can't start new thread")


def translate(error: BaseException) -> CalibrantError | None:
    """The user's error for `error`, or None if it is a bug."""
    if isinstance(error, CalibrantError):
        return error
    for cause, (kind, code) in _STORE.items():
        if isinstance(error, cause):
            return kind(code, str(error))
    if isinstance(error, InvalidInputError):
        return InvalidRequestError(error.code, error.message)
    if isinstance(error, OutOfMemoryError | MemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY):
        return UnavailableError("out_of_memory", "the device ran out of memory: retry, or send fewer rows")
    return None


@contextmanager
def translated() -> Iterator[None]:
    """Raise the user's error in place of any that has one."""
    try:
        yield
    except Exception as error:
        known = translate(error)
        if known is None or known is error:
            raise
        raise known from error

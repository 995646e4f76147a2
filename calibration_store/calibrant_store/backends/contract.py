"""What a database must do to be a store. It holds opaque bytes: versions, retention and replays are built on top."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from calibrant_store.errors import StoreError, StoreUnavailableError
from calibrant_store.values import Key

SCHEMA = 1
PATIENCE_SECONDS = 1.5
STAGING_SECONDS = 3600


@dataclass(frozen=True, kw_only=True)
class Change:
    """A domain's next state. `head` is a copy of the active version for quick reads; None unlists the domain.

    Chunks in `written` are new, those in `adopted` were staged and must now be kept, and those in `dropped` go.
    """

    previous: bytes | None
    history: bytes
    head: bytes | None
    updated: float
    written: Mapping[str, bytes]
    adopted: Sequence[str]
    dropped: Sequence[str]


class Backend(ABC):
    """Calls are thread-safe, and raise StoreUnavailableError after PATIENCE_SECONDS without progress."""

    @abstractmethod
    def heads(self, model: str, domains: Sequence[str]) -> list[bytes | None]: ...

    @abstractmethod
    def history(self, key: Key) -> bytes | None: ...

    @abstractmethod
    def chunk(self, key: Key, name: str) -> bytes | None: ...

    @abstractmethod
    def commit(self, key: Key, change: Change) -> bool:
        """Apply all of `change` durably, or none of it and return False if the history is not `change.previous`."""

    @abstractmethod
    def stage(self, key: Key, name: str, data: bytes) -> None:
        """Write a chunk that is removed after STAGING_SECONDS unless a commit adopts it."""

    @abstractmethod
    def discard(self, key: Key, names: Sequence[str]) -> None:
        """Try to remove those of these chunks that no commit adopted, without waiting or raising."""

    @abstractmethod
    def models(self) -> list[str]:
        """The models that have a domain."""

    @abstractmethod
    def names(self, model: str, after: str | None, limit: int) -> list[str]:
        """Listed domains in the order of their UTF-8 bytes."""

    @abstractmethod
    def recent(self, model: str, limit: int) -> list[str]:
        """Listed domains, by `updated`, latest first."""

    @abstractmethod
    def count(self, model: str) -> int: ...

    @abstractmethod
    def ping(self) -> None: ...

    @abstractmethod
    def durability_risks(self) -> list[str]: ...

    @abstractmethod
    def close(self) -> None: ...


def check_schema(found: object, where: str) -> None:
    if str(found) != str(SCHEMA):
        raise StoreError(f"{where} has schema {found}, and this release reads schema {SCHEMA}: upgrade Calibrant")


def lost_upload(key: Key) -> StoreUnavailableError:
    return StoreUnavailableError(f"part of an upload to {key} expired or was lost, and nothing was changed: retry")

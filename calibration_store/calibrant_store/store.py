"""The interface that every store implements. Calls block, are thread-safe, and fail within 2 s."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Key(NamedTuple):
    """Any text is a legal name: a store escapes what it must."""

    model: str
    domain: str


class Pointer(NamedTuple):
    """A version and the content hash of its record. Version numbers can recur after data loss; hashes cannot."""

    version: int
    digest: str


@dataclass(frozen=True)
class Entry:
    """One version, without its blobs. `summary` is the writer's, `note` the last annotation; both are small JSON."""

    key: Key
    version: int
    digest: str
    created: float
    active: bool
    pinned: bool
    summary: dict[str, Any]
    note: dict[str, Any] | None


class Written(NamedTuple):
    """`fresh` means that no reader can hold an older pointer: a first version, not a replay or a re-creation."""

    version: int
    fresh: bool


class Page(NamedTuple):
    """Active versions, and the cursor of the next page, or None after the last."""

    entries: list[Entry]
    cursor: str | None


class Store(ABC):
    """Versioned records for each domain. `version=None` means the active one; a missing one raises NotFoundError.

    A write repeated with the same `token` is applied once, and returns its first result.
    """

    @abstractmethod
    def put(
        self,
        key: Key,
        record: bytes,
        rows: bytes,
        summary: dict[str, Any],
        *,
        token: str,
        expected_version: int | None = None,
    ) -> Written:
        """Durably add a version and make it active. `expected_version=0` requires that the domain is absent."""

    @abstractmethod
    def replayed(self, key: Key, token: str) -> int | None:
        """The version that a recent `put` with this token wrote, if there was one."""

    @abstractmethod
    def pointers(self, keys: Sequence[Key]) -> list[Pointer | None]:
        """The active pointers, in one round trip. None marks an absent domain."""

    @abstractmethod
    def record(self, key: Key, version: int | None = None) -> tuple[Pointer, bytes]:
        """A version's record, checked against its hash."""

    @abstractmethod
    def rows(self, key: Key, version: int) -> bytes:
        """The samples that a version was fitted on, checked against their hash."""

    @abstractmethod
    def versions(self, key: Key) -> list[Entry]:
        """The retained versions, newest first."""

    @abstractmethod
    def domains(self, model: str, *, cursor: str | None = None, limit: int = 100) -> Page:
        """A model's domains, by name."""

    @abstractmethod
    def recent(self, model: str, limit: int) -> list[Entry]:
        """The active versions of a model's most recently written domains."""

    @abstractmethod
    def count(self, model: str) -> int:
        """How many domains a model has."""

    @abstractmethod
    def rollback(self, key: Key, version: int, *, token: str, expected_version: int | None = None) -> None:
        """Make a retained version the active one."""

    @abstractmethod
    def pin(self, key: Key, version: int, pinned: bool) -> None:
        """Exempt a version from retention, or end the exemption."""

    @abstractmethod
    def annotate(self, key: Key, version: int, note: dict[str, Any]) -> None:
        """Replace a version's note."""

    @abstractmethod
    def delete(self, key: Key, *, token: str) -> None:
        """Remove every version. A tombstone keeps the count, so a later version never reuses a number."""

    @abstractmethod
    def ping(self) -> None:
        """Raise StoreUnavailableError unless the store answers."""

    @abstractmethod
    def durability_risks(self) -> list[str]:
        """A sentence for each setting under which an acknowledged write could be lost."""

    @abstractmethod
    def close(self) -> None: ...

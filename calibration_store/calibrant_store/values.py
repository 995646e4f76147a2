"""What callers give to a store and get from it."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Key(NamedTuple):
    """Any text is a legal name: a store escapes what it must."""

    model: str
    domain: str

    def __str__(self) -> str:
        return f"domain {self.domain!r} of model {self.model!r}"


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

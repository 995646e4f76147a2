"""A domain's versions as an immutable document, and the rules by which it changes. Its fields are a stored format."""

import hashlib
import time
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError, model_validator

from calibrant_store.errors import NotFoundError, UnreadableRecordError, VersionConflictError
from calibrant_store.values import Entry, Key

REPLAY_SECONDS = 24 * 3600
REPLAY_WRITES = 256


class Document(BaseModel):
    """Stored JSON. Unknown fields are refused, since rewriting the document would drop them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def decode(cls, stored: bytes, subject: object) -> Self:
        try:
            return cls.model_validate_json(stored)
        except ValidationError as error:
            if any(fault["loc"] == ("format",) and fault["type"] == "literal_error" for fault in error.errors()):
                raise UnreadableRecordError(f"{subject} was written in a newer format: upgrade Calibrant") from None
            raise UnreadableRecordError(f"{subject} is corrupt: delete it, then calibrate or import it again") from None

    def encode(self) -> bytes:
        return self.model_dump_json().encode()

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Blob(Document):
    """Where some bytes are kept, and their SHA-256."""

    name: str
    size: NonNegativeInt
    digest: str


class Version(Document):
    format: Literal[1] = 1
    number: int
    created: float
    record: Blob
    rows: Blob
    summary: dict[str, Any]
    note: dict[str, Any] | None = None
    pinned: bool = False

    def entry(self, key: Key, *, active: bool) -> Entry:
        return Entry(key, self.number, self.record.digest, self.created, active, self.pinned, self.summary, self.note)


class History(Document):
    """`versions` are oldest first. With none, it is a deleted domain's tombstone, and `active` is 0.

    `last` is the highest number ever given out. `receipts` maps a recent write to its version and time.
    """

    format: Literal[1] = 1
    versions: tuple[Version, ...] = ()
    active: int = 0
    last: int = 0
    updated: float = 0.0
    receipts: dict[str, tuple[int, float]] = {}

    @model_validator(mode="after")
    def _check_numbers(self) -> Self:
        numbers = [version.number for version in self.versions] or [0]
        if self.active not in numbers or self.last < max(numbers):
            raise ValueError("the version numbers disagree")
        return self

    @property
    def blobs(self) -> list[Blob]:
        return [blob for version in self.versions for blob in (version.record, version.rows)]

    def require(self, key: Key) -> Self:
        if not self.versions:
            raise absent(key)
        return self

    def find(self, key: Key, number: int) -> Version:
        for version in self.require(key).versions:
            if version.number == number:
                return version
        kept = ", ".join(str(version.number) for version in self.versions)
        raise NotFoundError(f"{key} has no version {number}: it has {kept}")

    def expect(self, key: Key, number: int | None) -> None:
        if number is not None and number != self.active:
            state = f"is at version {self.active}" if self.active else "does not exist"
            raise VersionConflictError(f"expected_version is {number}, but {key} {state}: read it again, then retry")

    def adding(self, record: Blob, rows: Blob, summary: dict[str, Any], keep: int) -> Self:
        """With a new active version, and of the others only the pinned, the newest and the one that it replaces."""
        new = Version(number=self.last + 1, created=time.time(), record=record, rows=rows, summary=summary)
        versions = (*self.versions, new)
        # After a rollback the outgoing version may be the oldest, yet it is the one that a user will want back.
        loose = [version.number for version in versions if not version.pinned]
        loose.sort(key=lambda number: number in (self.active, new.number))
        kept = tuple(version for version in versions if version.number not in loose[:-keep])
        return self.but(versions=kept, active=new.number, last=new.number)

    def replacing(self, new: Version) -> Self:
        return self.but(versions=tuple(new if old.number == new.number else old for old in self.versions))

    def replayed(self, action: str, token: str) -> int | None:
        """The version that was active after this write, if it has been applied."""
        number, when = self.receipts.get(_receipt(action, token), (None, 0.0))
        return number if time.time() - when < REPLAY_SECONDS else None

    def with_receipt(self, action: str, token: str) -> Self:
        now = time.time()
        live = [(name, receipt) for name, receipt in self.receipts.items() if now - receipt[1] < REPLAY_SECONDS]
        live.append((_receipt(action, token), (self.active, now)))
        return self.but(receipts=dict(live[-REPLAY_WRITES:]))


def absent(key: Key) -> NotFoundError:
    return NotFoundError(f"{key} has no calibration: check the name, or calibrate it first")


def _receipt(action: str, token: str) -> str:
    return hashlib.blake2b(f"{action} {token}".encode(), digest_size=12).hexdigest()

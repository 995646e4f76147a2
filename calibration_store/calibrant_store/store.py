"""Versioned records on any backend. Calls block, are thread-safe, and fail within 2 s if the backend stalls."""

import io
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

from calibrant_store.backends import open_backend
from calibrant_store.backends.contract import Backend, Change
from calibrant_store.blobs import Upload, chunk_names, download
from calibrant_store.errors import StoreError, StoreUnavailableError, UnreadableRecordError
from calibrant_store.history import Blob, History, Version, absent
from calibrant_store.values import Entry, Key, Page, Pointer, Written

_log = logging.getLogger(__name__)

# It matches no cached record, so the holder calls `record`, which raises for that domain alone.
_UNREADABLE = Pointer(0, "unreadable")
_HEADS_AT_ONCE = 1000


def open_store(url: str, *, keep_versions: int = 10) -> "Store":
    """Open a store by URL. A wrong URL or schema raises StoreError; a server that is merely down does not."""
    if keep_versions < 1:
        raise StoreError("keep_versions must be at least 1")
    store = Store(open_backend(url), keep_versions)
    try:
        with suppress(StoreUnavailableError):
            store.ping()
    except StoreError:
        store.close()
        raise
    return store


class Store:
    """Versioned records for each domain. `version=None` means the active one; a missing one raises NotFoundError.

    A write repeated with the same `token` is applied once, and returns its first result. Every write reads the
    domain's history and swaps in a new one, starting again if another writer swapped first.
    """

    def __init__(self, backend: Backend, keep_versions: int) -> None:
        self.backend = backend
        self._keep_versions = keep_versions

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
        blobs: list[Blob] = []
        with Upload(self.backend, key) as upload:
            while True:
                stored, old = self.load(key)
                if (replayed := old.replayed("put", token)) is not None:
                    return Written(replayed, fresh=False)
                old.expect(key, expected_version)
                blobs = blobs or [upload.add(io.BytesIO(data), len(data)) for data in (record, rows)]
                new = old.adding(blobs[0], blobs[1], summary, self._keep_versions).with_receipt("put", token)
                if self.swap(key, stored, old, new.but(updated=time.time()), upload):
                    return Written(new.active, fresh=stored is None)

    def replayed(self, key: Key, token: str) -> int | None:
        """The version that a recent `put` with this token wrote, if there was one."""
        return self.load(key)[1].replayed("put", token)

    def pointers(self, keys: Sequence[Key]) -> list[Pointer | None]:
        """The active pointers, in one round trip for each model. None marks an absent domain."""
        by_model = defaultdict(list)
        for key in keys:
            by_model[key.model].append(key.domain)
        found = {}
        for model, domains in by_model.items():
            for key, head in self._heads(model, domains):
                try:
                    found[key] = _pointer(Version.decode(head, key))
                except UnreadableRecordError:
                    found[key] = _UNREADABLE
        return [found.get(key) for key in keys]

    def record(self, key: Key, version: int | None = None) -> tuple[Pointer, bytes]:
        """A version's record, checked against its hash."""
        found, data = self._download(key, version, "record")
        return _pointer(found), data

    def rows(self, key: Key, version: int) -> bytes:
        """The samples that a version was fitted on, checked against their hash."""
        return self._download(key, version, "rows")[1]

    def versions(self, key: Key) -> list[Entry]:
        """The retained versions, newest first."""
        history = self.load(key)[1].require(key)
        return [version.entry(key, active=version.number == history.active) for version in reversed(history.versions)]

    def domains(self, model: str, *, cursor: str | None = None, limit: int = 100) -> Page:
        """A model's domains, by name."""
        names = self.backend.names(model, cursor, limit + 1)
        return Page(self._entries(model, names[:limit]), names[limit - 1] if len(names) > limit else None)

    def recent(self, model: str, limit: int) -> list[Entry]:
        """The active versions of a model's most recently written domains."""
        return self._entries(model, self.backend.recent(model, limit))

    def count(self, model: str) -> int:
        """How many domains a model has."""
        return self.backend.count(model)

    def rollback(self, key: Key, version: int, *, token: str, expected_version: int | None = None) -> None:
        """Make a retained version the active one."""

        def activate(history: History) -> History:
            if history.replayed("rollback", token) is not None:
                return history
            history.find(key, version)
            history.expect(key, expected_version)
            return history.but(active=version).with_receipt("rollback", token)

        self._update(key, activate)

    def pin(self, key: Key, version: int, pinned: bool) -> None:
        """Exempt a version from retention, or end the exemption."""
        self._update(key, lambda history: history.replacing(history.find(key, version).but(pinned=pinned)))

    def annotate(self, key: Key, version: int, note: dict[str, Any]) -> None:
        """Replace a version's note."""
        self._update(key, lambda history: history.replacing(history.find(key, version).but(note=note)))

    def delete(self, key: Key, *, token: str) -> None:
        """Remove every version. A tombstone keeps the count, so a later version never reuses a number."""
        while True:
            stored = self.backend.history(key)
            try:
                old = _decode(stored, key)
            except UnreadableRecordError:
                # Deleting is the remedy for an unreadable history, so it cannot depend on reading one.
                old = History()
            else:
                if old.replayed("delete", token) is not None:
                    return
                old.require(key)
            if self.swap(key, stored, old, old.but(versions=(), active=0).with_receipt("delete", token)):
                return

    def ping(self) -> None:
        """Raise StoreUnavailableError unless the store answers."""
        self.backend.ping()

    def durability_risks(self) -> list[str]:
        """A sentence for each setting under which an acknowledged write could be lost."""
        return self.backend.durability_risks()

    def close(self) -> None:
        self.backend.close()

    def load(self, key: Key) -> tuple[bytes | None, History]:
        """A domain's history, as stored and decoded. An absent domain has an empty one."""
        stored = self.backend.history(key)
        return stored, _decode(stored, key)

    def swap(self, key: Key, stored: bytes | None, old: History, new: History, upload: Upload | None = None) -> bool:
        """Replace what `load` returned with `new`, whose new blobs are in `upload`. False if it has changed since."""
        change = Change(
            previous=stored,
            history=new.encode(),
            head=new.find(key, new.active).encode() if new.versions else None,
            updated=new.updated,
            written=upload.held if upload else {},
            adopted=upload.staged if upload else (),
            dropped=[name for blob in set(old.blobs) - set(new.blobs) for name in chunk_names(blob)],
        )
        return self.backend.commit(key, change)

    def _update(self, key: Key, revise: Callable[[History], History]) -> None:
        while True:
            stored, old = self.load(key)
            new = revise(old)
            if new is old or self.swap(key, stored, old, new.but(updated=time.time())):
                return

    def _version(self, key: Key, number: int | None) -> Version:
        if number is not None:
            return self.load(key)[1].find(key, number)
        [head] = self.backend.heads(key.model, [key.domain])
        if head is None:
            raise absent(key)
        return Version.decode(head, key)

    def _download(self, key: Key, number: int | None, part: Literal["record", "rows"]) -> tuple[Version, bytes]:
        while True:
            version = self._version(key, number)
            data = io.BytesIO()
            try:
                data.writelines(download(self.backend, key, getattr(version, part)))
            except UnreadableRecordError:
                # A blob that a writer removed during the read is not corrupt.
                if self._version(key, number).record == version.record:
                    raise
            else:
                return version, data.getvalue()

    def _heads(self, model: str, domains: Sequence[str]) -> list[tuple[Key, bytes]]:
        heads = []
        for start in range(0, len(domains), _HEADS_AT_ONCE):
            heads += self.backend.heads(model, domains[start : start + _HEADS_AT_ONCE])
        return [(Key(model, domain), head) for domain, head in zip(domains, heads, strict=True) if head is not None]

    def _entries(self, model: str, domains: Sequence[str]) -> list[Entry]:
        entries = []
        for key, head in self._heads(model, domains):
            try:
                entries.append(Version.decode(head, key).entry(key, active=True))
            except UnreadableRecordError as error:
                _log.warning("left out of a listing: %s", error)
        return entries


def _decode(stored: bytes | None, key: Key) -> History:
    return History() if stored is None else History.decode(stored, key)


def _pointer(version: Version) -> Pointer:
    return Pointer(version.number, version.record.digest)

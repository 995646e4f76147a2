"""Copy calibrations between stores through a file, a chunk at a time.

The file is a signature line, then for each domain a line of JSON followed by each version's record and rows, then a
closing line. A JSON line starts with its CRC-32, and the blobs' hashes are in it, so any damage is noticed.
"""

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from calibrant_store.blobs import Upload, download
from calibrant_store.errors import UnreadableRecordError, VersionConflictError
from calibrant_store.history import Blob, Document, History, Version
from calibrant_store.store import Store
from calibrant_store.values import Key

_SIGNATURE = b"calibrant export, format "
_FORMAT = b"1\n"
_END = b"end\n"
_LONGEST_LINE = 2**26
_PAGE = 1000


class _Domain(Document):
    key: Key
    history: History


@dataclass
class Report:
    """`unchanged` counts domains that an import found already there. Each problem is a sentence about one domain."""

    domains: int = 0
    versions: int = 0
    unchanged: int = 0
    problems: list[str] = field(default_factory=list)

    def add(self, history: History) -> None:
        self.domains += 1
        self.versions += len(history.versions)


def export_store(store: Store, file: BinaryIO) -> Report:
    """Write every domain to a seekable file. The store may be in use: each domain is written as it was at one time."""
    report = Report()
    file.write(_SIGNATURE + _FORMAT)
    for key in _keys(store):
        try:
            _export_domain(store, key, file, report)
        except UnreadableRecordError as error:
            report.problems.append(f"left out: {error}")
    file.write(_END)
    return report


def import_store(store: Store, file: BinaryIO, *, replace: bool = False) -> Report:
    """Add each domain of a seekable file, whole or not at all. One that the store has is kept, unless `replace`."""
    signature = file.readline(100)
    if not signature.startswith(_SIGNATURE):
        raise UnreadableRecordError("the file was not written by `calibrant export`")
    if signature != _SIGNATURE + _FORMAT:
        raise UnreadableRecordError("the file was exported in a newer format: upgrade Calibrant")
    report = Report()
    size = os.fstat(file.fileno()).st_size
    while (line := file.readline(_LONGEST_LINE)) != _END:
        checksum, _, text = line.partition(b" ")
        if checksum != _checksum(text):
            raise _damaged(report)
        domain = _Domain.decode(text, "a domain in the file")
        end = file.tell() + sum(blob.size for blob in domain.history.blobs)
        if end > size:
            raise _damaged(report)
        try:
            _import_domain(store, domain, file, replace, report)
        except (UnreadableRecordError, VersionConflictError) as error:
            report.problems.append(f"not imported: {error}")
        file.seek(end)
    if file.read(1):
        report.problems.append("not imported: whatever follows the end of the export; import each file on its own")
    return report


def _keys(store: Store) -> Iterator[Key]:
    for model in sorted(store.backend.models()):
        after = None
        while names := store.backend.names(model, after, _PAGE):
            yield from (Key(model, name) for name in names)
            after = names[-1]


def _export_domain(store: Store, key: Key, file: BinaryIO, report: Report) -> None:
    start = file.tell()
    history = store.load(key)[1]
    while history.versions:
        text = _Domain(key=key, history=history.but(receipts={})).encode() + b"\n"
        file.write(_checksum(text) + b" " + text)
        failed = next((version for version in history.versions if not _copied(store, key, version, file)), None)
        if failed is None:
            report.add(history)
            return
        file.seek(start)
        file.truncate()
        latest = store.load(key)[1]
        if failed.record not in latest.blobs:
            # A writer removed that version meanwhile.
            history = latest
        elif failed.number == history.active:
            raise UnreadableRecordError(f"the active version of {key} is corrupt: roll back to another, then export")
        else:
            report.problems.append(f"left out: version {failed.number} of {key} is corrupt")
            history = history.but(versions=tuple(version for version in history.versions if version is not failed))


def _copied(store: Store, key: Key, version: Version, file: BinaryIO) -> bool:
    try:
        for blob in (version.record, version.rows):
            file.writelines(download(store.backend, key, blob))
    except UnreadableRecordError:
        return False
    return True


def _import_domain(store: Store, domain: _Domain, file: BinaryIO, replace: bool, report: Report) -> None:
    key, incoming = domain.key, domain.history
    stored, old = store.load(key)
    if old.versions and not replace:
        if _contents(old) != _contents(incoming):
            raise VersionConflictError(f"the store already has a different {key}; --replace overwrites it")
        report.unchanged += 1
        return
    with Upload(store.backend, key) as upload:

        def take(blob: Blob) -> Blob:
            copy = upload.add(file, blob.size)
            if copy.digest != blob.digest:
                raise UnreadableRecordError(f"{key} is corrupt in the file")
            return copy

        versions = tuple(each.but(record=take(each.record), rows=take(each.rows)) for each in incoming.versions)
        new = incoming.but(versions=versions, last=max(old.last, incoming.last), receipts=old.receipts)
        if not store.swap(key, stored, old, new, upload):
            raise VersionConflictError(f"{key} was written to during the import")
    report.add(new)


def _contents(history: History) -> object:
    """What makes two histories the same, wherever their blobs are kept."""
    versions = [(each.number, each.record.digest, each.rows.digest, each.pinned) for each in history.versions]
    return history.active, versions


def _checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)


def _damaged(report: Report) -> UnreadableRecordError:
    return UnreadableRecordError(
        f"the file is cut short or damaged after {report.domains + report.unchanged + len(report.problems)} domains, "
        f"of which {report.domains} were imported: import a whole copy to add the rest"
    )

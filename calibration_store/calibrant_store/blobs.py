"""Blobs travel in chunks, so that a large one neither holds up other callers nor needs a longer timeout."""

import hashlib
import uuid
from collections.abc import Iterator
from typing import BinaryIO, Self

from calibrant_store.backends.contract import Backend
from calibrant_store.errors import UnreadableRecordError
from calibrant_store.history import Blob
from calibrant_store.values import Key

# Part of the stored format. A blob is as many whole chunks as it fills, then one shorter chunk, which may be empty.
CHUNK_BYTES = 2**20


def chunk_names(blob: Blob) -> Iterator[str]:
    return (f"{blob.name}.{index}" for index in range(blob.size // CHUNK_BYTES + 1))


def download(backend: Backend, key: Key, blob: Blob) -> Iterator[bytes]:
    """The blob's chunks. They can be trusted only once the iterator ends without raising."""
    digest = hashlib.sha256()
    for name in chunk_names(blob):
        chunk = backend.chunk(key, name)
        if chunk is None:
            break
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != blob.digest:
        raise UnreadableRecordError(
            f"a stored version of {key} is corrupt: roll back to another version, or calibrate it again"
        )


class Upload:
    """The chunks of one commit: the first few wait in memory and go with it, and the rest are staged beforehand."""

    def __init__(self, backend: Backend, key: Key) -> None:
        self._backend, self._key = backend, key
        self._room = CHUNK_BYTES
        self.held: dict[str, bytes] = {}
        self.staged: list[str] = []

    def add(self, source: BinaryIO, size: int) -> Blob:
        """Take the next `size` bytes of `source`, which must have that many."""
        name, digest = uuid.uuid4().hex, hashlib.sha256()
        for index, start in enumerate(range(0, size + 1, CHUNK_BYTES)):
            chunk = source.read(min(CHUNK_BYTES, size - start))
            digest.update(chunk)
            self._keep(f"{name}.{index}", chunk)
        return Blob(name=name, size=size, digest=digest.hexdigest())

    def _keep(self, name: str, chunk: bytes) -> None:
        if len(chunk) <= self._room:
            self._room -= len(chunk)
            self.held[name] = chunk
        else:
            self.staged.append(name)
            self._backend.stage(self._key, name, chunk)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Safe whether or not the commit happened, which after a timeout is not known.
        if self.staged:
            self._backend.discard(self._key, self.staged)

"""Versioned calibration records in SQLite or Redis."""

from calibrant_store.errors import (
    NotFoundError,
    StoreError,
    StoreUnavailableError,
    UnreadableRecordError,
    VersionConflictError,
)
from calibrant_store.records import decode_record, encode_record
from calibrant_store.redaction import redact
from calibrant_store.store import Store, open_store
from calibrant_store.values import Entry, Key, Page, Pointer, Written

__all__ = [
    "Entry",
    "Key",
    "NotFoundError",
    "Page",
    "Pointer",
    "Store",
    "StoreError",
    "StoreUnavailableError",
    "UnreadableRecordError",
    "VersionConflictError",
    "Written",
    "decode_record",
    "encode_record",
    "open_store",
    "redact",
]

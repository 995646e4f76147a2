"""Versioned calibration records in SQLite, Redis or Valkey."""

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
from calibrant_store.transfer import Report, export_store, import_store
from calibrant_store.values import Entry, Key, Page, Pointer, Written

__all__ = [
    "Entry",
    "Key",
    "NotFoundError",
    "Page",
    "Pointer",
    "Report",
    "Store",
    "StoreError",
    "StoreUnavailableError",
    "UnreadableRecordError",
    "VersionConflictError",
    "Written",
    "decode_record",
    "encode_record",
    "export_store",
    "import_store",
    "open_store",
    "redact",
]

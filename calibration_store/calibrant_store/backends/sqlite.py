"""One SQLite file in WAL mode, which the threads and processes of one machine can share."""

import shutil
import sqlite3
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from calibrant_store.backends.contract import (
    PATIENCE_SECONDS,
    SCHEMA,
    STAGING_SECONDS,
    Backend,
    Change,
    check_schema,
    lost_upload,
)
from calibrant_store.errors import StoreError, StoreUnavailableError, UnreadableRecordError
from calibrant_store.values import Key

_APPLICATION_ID = int.from_bytes(b"Clbr")
_TABLES = (
    "CREATE TABLE heads (model TEXT, domain TEXT, updated REAL, head BLOB, PRIMARY KEY (model, domain))",
    "CREATE INDEX heads_by_time ON heads (model, updated)",
    "CREATE TABLE histories (model TEXT, domain TEXT, history BLOB, PRIMARY KEY (model, domain))",
    "CREATE TABLE chunks (name TEXT PRIMARY KEY, data BLOB)",
    # Chunks that no history refers to, because they are staged or dropped.
    "CREATE TABLE loose (name TEXT PRIMARY KEY, expires REAL) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA}",
)
_HISTORY = "SELECT CAST(history AS BLOB) FROM histories WHERE model = ? AND domain = ?"
_BUSY_SECONDS = 0.1
_CACHE_KIB = 128
_SWEEP_CHUNKS = 4
# Removing chunks is itself a write, so an upload that took the last of the disk could never be undone.
_SPARE_BYTES = 16 * 2**20
_REUSABLE_BYTES = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"


class SQLiteBackend(Backend):
    def __init__(self, url: str) -> None:
        name = url.removeprefix("sqlite:///")
        if name in (url, "", ":memory:"):
            raise StoreError("a SQLite store must name a file: sqlite:///relative/PATH or sqlite:////absolute/PATH")
        self._path = Path(name).expanduser().absolute()
        self._idle: deque[sqlite3.Connection] = deque()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self._path.touch(mode=0o600, exist_ok=False)
            self._prepare()
        except OSError as error:
            raise StoreError(f"cannot create the SQLite store {self._path}: {error.strerror}") from None
        except StoreError as error:
            self.close()
            raise StoreError(str(error)) from None

    def heads(self, model: str, domains: Sequence[str]) -> list[bytes | None]:
        # One statement, because each one gives up the GIL and must wait to get it back.
        query = f"SELECT domain, CAST(head AS BLOB) FROM heads WHERE model = ? AND domain IN ({_marks(domains)})"
        with self._connection() as connection:
            found = dict(connection.execute(query, (model, *domains)))
        return [found.get(domain) for domain in domains]

    def history(self, key: Key) -> bytes | None:
        return next(iter(self._read(_HISTORY, *key)), None)

    def chunk(self, key: Key, name: str) -> bytes | None:
        return next(iter(self._read("SELECT CAST(data AS BLOB) FROM chunks WHERE name = ?", name)), None)

    def commit(self, key: Key, change: Change) -> bool:
        with self._transaction() as connection:
            if connection.execute(_HISTORY, key).fetchone() != (
                None if change.previous is None else (change.previous,)
            ):
                return False
            adopted = connection.executemany("DELETE FROM loose WHERE name = ?", zip(change.adopted))
            if adopted.rowcount < len(change.adopted):
                raise lost_upload(key)
            connection.executemany("REPLACE INTO loose VALUES (?, 0)", zip(change.dropped))
            unswept = _sweep(connection)
            connection.executemany("INSERT INTO chunks VALUES (?, ?)", change.written.items())
            connection.execute("REPLACE INTO histories VALUES (?, ?, ?)", (*key, change.history))
            if change.head is None:
                connection.execute("DELETE FROM heads WHERE model = ? AND domain = ?", key)
            else:
                connection.execute("REPLACE INTO heads VALUES (?, ?, ?, ?)", (*key, change.updated, change.head))
        if unswept:
            self._tidy()
        return True

    def stage(self, key: Key, name: str, data: bytes) -> None:
        if shutil.disk_usage(self._path.parent).free + self._read(_REUSABLE_BYTES)[0] < _SPARE_BYTES:
            raise StoreUnavailableError(f"the SQLite store {self._path} is unavailable: its disk is nearly full")
        with self._transaction() as connection:
            connection.execute("INSERT INTO chunks VALUES (?, ?)", (name, data))
            connection.execute("INSERT INTO loose VALUES (?, ?)", (name, time.time() + STAGING_SECONDS))

    def discard(self, key: Key, names: Sequence[str]) -> None:
        with suppress(StoreError):
            with self._transaction(patience=_BUSY_SECONDS) as connection:
                connection.executemany("UPDATE loose SET expires = 0 WHERE name = ?", zip(names))
            self._tidy()

    def models(self) -> list[str]:
        return self._read("SELECT DISTINCT model FROM heads")

    def names(self, model: str, after: str | None, limit: int) -> list[str]:
        comparison = ">=" if after is None else ">"
        query = f"SELECT domain FROM heads WHERE model = ? AND domain {comparison} ? ORDER BY domain LIMIT ?"
        return self._read(query, model, after or "", limit)

    def recent(self, model: str, limit: int) -> list[str]:
        return self._read("SELECT domain FROM heads WHERE model = ? ORDER BY updated DESC LIMIT ?", model, limit)

    def count(self, model: str) -> int:
        return int(self._read("SELECT count(*) FROM heads WHERE model = ?", model)[0])

    def ping(self) -> None:
        check_schema(self._read("PRAGMA user_version")[0], str(self._path))

    def durability_risks(self) -> list[str]:
        return []

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _prepare(self) -> None:
        """Create the tables in an empty file, and leave any other program's file untouched."""
        count_tables = "SELECT count(*) FROM sqlite_master"
        if self._read(count_tables) == [0]:
            with self._connection() as connection:
                _when_free(connection, "PRAGMA journal_mode = WAL", PATIENCE_SECONDS)
            with self._transaction() as connection:
                if connection.execute(count_tables).fetchone() == (0,):
                    for statement in _TABLES:
                        connection.execute(statement)
        if self._read("PRAGMA application_id") != [_APPLICATION_ID]:
            raise StoreError(f"{self._path} is another program's SQLite database: name a new file")

    def _tidy(self) -> None:
        """Remove expired chunks. Whatever cannot be removed now is left to the next write."""
        unswept = True
        with suppress(StoreError):
            while unswept:
                with self._transaction(patience=_BUSY_SECONDS) as connection:
                    unswept = _sweep(connection)

    def _read(self, query: str, *parameters: object) -> list[Any]:
        with self._connection() as connection:
            return [row[0] for row in connection.execute(query, parameters)]

    @contextmanager
    def _transaction(self, patience: float = PATIENCE_SECONDS) -> Iterator[sqlite3.Connection]:
        with self._connection() as connection, connection:
            # A deferred transaction that is overtaken between its read and its write fails without waiting.
            _when_free(connection, "BEGIN IMMEDIATE", patience)
            yield connection

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """A connection of the caller's own, so that in WAL mode a reader never waits for a writer."""
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            finally:
                self._idle.append(connection)
        except sqlite3.OperationalError as error:
            raise StoreUnavailableError(f"the SQLite store {self._path} is unavailable: {error}") from None
        except sqlite3.DatabaseError as error:
            raise UnreadableRecordError(f"the SQLite store {self._path} cannot be read: {error}") from None

    def _connect(self) -> sqlite3.Connection:
        # Each thread may come to have a connection, so their caches are small. The system caches the file for all.
        connection = sqlite3.connect(
            self._path, PATIENCE_SECONDS, isolation_level=None, check_same_thread=False, cached_statements=32
        )
        connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        # FULL syncs the log at every commit; macOS needs fullfsync for that to reach the disk.
        connection.executescript(
            f"PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = {2**24}"
        )
        return connection


def _when_free(connection: sqlite3.Connection, statement: str, patience: float) -> None:
    """Run a statement that takes the write lock. A queue of writers is no fault, so only a stall ends the wait."""
    progress, deadline = None, time.monotonic() + patience
    connection.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}")
    try:
        while True:
            try:
                connection.execute(statement)
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
            with suppress(sqlite3.OperationalError):
                if (latest := connection.execute("PRAGMA data_version").fetchone()) != progress:
                    progress, deadline = latest, time.monotonic() + patience
    finally:
        connection.execute(f"PRAGMA busy_timeout = {PATIENCE_SECONDS * 1000:.0f}")


def _sweep(connection: sqlite3.Connection) -> bool:
    """Remove a few expired chunks, so as to hold the write lock briefly. True if more may remain."""
    names = connection.execute("SELECT name FROM loose WHERE expires < ? LIMIT ?", (time.time(), _SWEEP_CHUNKS))
    expired = names.fetchall()
    connection.executemany("DELETE FROM chunks WHERE name = ?", expired)
    connection.executemany("DELETE FROM loose WHERE name = ?", expired)
    return len(expired) == _SWEEP_CHUNKS


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))

import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from calibrant_store import Key, StoreError, StoreUnavailableError, open_store
from calibrant_store.backends import sqlite
from calibrant_store.blobs import CHUNK_BYTES
from support.stores import chunk_count, numbers, put, race

KEY = Key("grid", "line-6-out")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "store?#.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


def run_sql(path, statement):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)


def test_the_files_are_private(store, path):
    put(store, KEY)
    assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}


def test_many_can_create_one_store_at_once(url, opened):
    outcomes = race(lambda _: put(opened(url), KEY).version, 8)
    assert sorted(outcomes) == list(range(1, 9))


def test_a_stalled_writer_fails_other_writers_and_no_reader(store, path, url, opened):
    put(store, KEY)
    with closing(sqlite3.connect(path, isolation_level=None)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        blocker.execute("DELETE FROM heads")
        assert opened(url).record(KEY)[1] == b"record"
        with pytest.raises(StoreUnavailableError, match="locked"):
            put(store, KEY)
    assert put(store, KEY).version == 2


def test_a_dead_writers_upload_is_removed_by_a_later_write(store, monkeypatch):
    store.backend.stage(KEY, "still uploading", b"data")
    monkeypatch.setattr(sqlite, "STAGING_SECONDS", -1)
    for index in range(20):
        store.backend.stage(KEY, f"abandoned {index}", b"data")
    put(store, KEY)
    assert (chunk_count(store), numbers(store, KEY)) == (3, [1])


def test_an_upload_too_large_for_the_disk_gives_its_room_back(store, path, monkeypatch):
    monkeypatch.setattr(sqlite.shutil, "disk_usage", lambda _: SimpleNamespace(free=24 * 2**20 - path.stat().st_size))
    with pytest.raises(StoreUnavailableError, match="nearly full"):
        put(store, KEY, rows=bytes(30 * CHUNK_BYTES))
    assert chunk_count(store) == 0
    assert put(store, KEY, rows=bytes(5 * CHUNK_BYTES)).version == 1


def test_a_newer_schema_is_refused(url, path):
    open_store(url).close()
    run_sql(path, "PRAGMA user_version = 2")
    with pytest.raises(StoreError, match=r"schema 2.*upgrade"):
        open_store(url)


def test_another_programs_file_is_refused_and_left_alone(url, path):
    run_sql(path, "CREATE TABLE accounts (name)")
    for contents, cause in [(path.read_bytes(), "another program"), (b"time,voltage\n" * 50, "not a database")]:
        path.write_bytes(contents)
        with pytest.raises(StoreError, match=cause):
            open_store(url)
        assert path.read_bytes() == contents


def test_a_path_that_cannot_be_a_database_is_named(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "store.db"):
        with pytest.raises(StoreError, match=tmp_path.name):
            open_store(f"sqlite:///{path}")


def test_redis_is_not_imported(url):
    program = "import sys, calibrant_store; calibrant_store.open_store(sys.argv[1]); assert 'redis' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, url], check=True)

"""`calibrant export` and `calibrant import`. The contract tests carry an export through every backend."""

import stat
import tracemalloc

import pytest

from calibrant.cli import main
from calibrant_store import Key, export_store
from calibrant_store.blobs import CHUNK_BYTES
from support.stores import corrupt_blob, numbers, put, replace_documents

A, B, C = (Key("grid", name) for name in "abc")


@pytest.fixture
def source(tmp_path, opened):
    store = opened(f"sqlite:///{tmp_path}/source.db", keep_versions=2)
    for key in (A, B, C):
        for version in (1, 2):
            put(store, key, f"record {version} of {key.domain}".encode())
    return store


@pytest.fixture
def target(tmp_path, opened):
    return opened(f"sqlite:///{tmp_path}/target.db")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup"


@pytest.fixture
def run(tmp_path, file, capsys):
    """Export the source or import into the target, and return the exit status and all that was printed."""

    def command(name, *options):
        store = f"sqlite:///{tmp_path}/{'source' if name == 'export' else 'target'}.db"
        return main([name, str(file), "--store", store, *options]), "".join(capsys.readouterr())

    return command


def listed(store):
    return [entry.key for entry in store.domains("grid").entries]


def test_an_import_can_be_repeated(source, target, run, file):
    assert run("export") == (0, f"Exported 3 domains (6 versions) to {file}\n")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert run("import")[0] == 0
    status, output = run("import")
    assert status == 0
    assert "3 were already there" in output
    assert [target.versions(key) for key in (A, B, C)] == [source.versions(key) for key in (A, B, C)]


def test_an_import_overwrites_only_when_told_to(source, target, run):
    for _ in range(4):
        put(target, B, b"mine")
    run("export")
    status, output = run("import")
    assert status == 1
    assert "different domain 'b'" in output
    assert (listed(target), target.record(B)[1]) == ([A, B, C], b"mine")
    assert run("import", "--replace")[0] == 0
    assert target.versions(B) == source.versions(B)
    assert put(target, B).version == 5


def test_an_export_overwrites_only_when_told_to(source, run, file):
    file.write_bytes(b"yesterday")
    assert (run("export")[0], file.read_bytes()) == (1, b"yesterday")
    assert run("export", "--replace")[0] == 0
    assert file.read_bytes().startswith(b"calibrant export")


def test_an_empty_store_does_not_replace_a_backup(run, file):
    file.write_bytes(b"yesterday")
    status, output = run("export", "--replace")
    assert (status, file.read_bytes()) == (1, b"yesterday")
    assert "holds no calibrations" in output
    assert not list(file.parent.glob(".export-*"))


def test_an_export_names_what_is_corrupt_and_keeps_the_rest(source, target, run):
    corrupt_blob(source, A, 1, "rows")
    corrupt_blob(source, B, 2)
    replace_documents(source, C, lambda stored: b"{")
    status, output = run("export")
    assert status == 1
    for problem in ("version 1 of domain 'a'", "active version of domain 'b'", "domain 'c' of model 'grid' is corrupt"):
        assert problem in output
    assert run("import")[0] == 0
    assert (listed(target), numbers(target, A)) == ([A], [2])


def test_an_export_that_a_writer_overtakes_takes_the_new_history(source, target, run, file, monkeypatch):
    read = source.backend.chunk

    def write_first(key, name):
        monkeypatch.undo()
        put(source, key)
        return read(key, name)

    monkeypatch.setattr(source.backend, "chunk", write_first)
    with file.open("wb") as sink:
        assert export_store(source, sink).problems == []
    assert run("import")[0] == 0
    assert numbers(target, A) == [3, 2]


@pytest.mark.parametrize(
    ("damage", "cause", "imported"),
    [
        (lambda data: data.replace(b"record 1 of b", b"record 1 of B"), "'b' of model 'grid' is corrupt", [A, C]),
        (lambda data: data.replace(b'"grid","b"', b'"grid","B"'), "damaged after 1 domains", [A]),
        (lambda data: data[:-10], "cut short", [A, B]),
        (lambda data: data.removesuffix(b"end\n"), "cut short", [A, B, C]),
        (lambda data: data + data, "follows the end", [A, B, C]),
        (lambda data: data.replace(b"format 1", b"format 2"), "newer format", []),
        (lambda data: b"time,voltage\n", "not written by", []),
    ],
)
def test_a_damaged_file_gives_only_whole_domains(source, target, run, file, damage, cause, imported):
    run("export")
    file.write_bytes(damage(file.read_bytes()))
    status, output = run("import")
    assert status == 1
    assert cause in output
    assert listed(target) == imported


def test_a_large_domain_is_streamed(source, target, run):
    put(source, A, rows=bytes(16 * CHUNK_BYTES))
    tracemalloc.start()
    try:
        assert run("export")[0] == run("import")[0] == 0
        assert tracemalloc.get_traced_memory()[1] < 8 * CHUNK_BYTES
    finally:
        tracemalloc.stop()
    assert target.rows(A, 3) == bytes(16 * CHUNK_BYTES)

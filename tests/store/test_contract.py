"""What every store must do, on every real backend."""

import hashlib
import random
import time

import pytest

from calibrant_store import (
    Key,
    NotFoundError,
    Pointer,
    StoreUnavailableError,
    UnreadableRecordError,
    VersionConflictError,
    Written,
    export_store,
    import_store,
)
from calibrant_store.blobs import CHUNK_BYTES
from support.service import wait_for
from support.stores import chunk_count, corrupt_blob, numbers, put, race, replace_documents

KEY, OTHER = Key("grid", "line-6-out"), Key("grid", "line-7-out")
LARGE = random.Random(0).randbytes(2 * CHUNK_BYTES + 1)
AWKWARD = ["", " ", "a", "A", "a:b", "a}:head:b", "{a}", "a%3Ab", "*", "(a", "-", "a\r\nb", "a\0b", "'; --", "é", "😀"]


def test_a_version_reads_back_from_another_connection(store, url, opened):
    before = time.time()
    assert put(store, KEY, b"first", b"\0rows", {"method": "zca", "figures": {"x": 0.1}}) == Written(1, fresh=True)
    reader = opened(url)
    pointer = Pointer(1, hashlib.sha256(b"first").hexdigest())
    assert reader.record(KEY) == reader.record(KEY, 1) == (pointer, b"first")
    assert reader.rows(KEY, 1) == b"\0rows"
    assert reader.pointers([OTHER, KEY, Key("other", KEY.domain), KEY]) == [None, pointer, None, pointer]
    [entry] = reader.versions(KEY)
    assert (entry.key, entry.active, entry.pinned, entry.note) == (KEY, True, False, None)
    assert entry.summary == {"method": "zca", "figures": {"x": 0.1}}
    assert before <= entry.created <= time.time()


def test_what_is_absent_is_not_found_and_is_not_created(store):
    put(store, KEY)
    for key, version in [(OTHER, 1), (KEY, 2), (KEY, 0), (KEY, 2**70)]:
        for method, extra in [(store.record, ()), (store.rows, ()), (store.pin, (True,)), (store.annotate, ({},))]:
            with pytest.raises(NotFoundError, match=key.domain):
                method(key, version, *extra)
        with pytest.raises(NotFoundError):
            store.rollback(key, version, token="t")
    for call in (store.record, store.versions, lambda key: store.delete(key, token="t")):
        with pytest.raises(NotFoundError):
            call(OTHER)
    assert put(store, OTHER) == Written(1, fresh=True)


def test_retention_spares_pins_and_frees_the_rest(store):
    put(store, KEY, b"pinned", LARGE)
    store.pin(KEY, 1, True)
    for _ in range(6):
        put(store, KEY)
    assert numbers(store, KEY) == [7, 6, 5, 1]
    assert store.rows(KEY, 1) == LARGE
    store.pin(KEY, 1, False)
    put(store, KEY)
    assert numbers(store, KEY) == [8, 7, 6]
    assert chunk_count(store) == 6


def test_a_rollback_moves_the_pointer_and_its_target_outlives_the_next_write(store):
    for record in (b"good", b"bad", b"worse"):
        put(store, KEY, record)
    with pytest.raises(VersionConflictError, match="at version 3"):
        store.rollback(KEY, 1, token="a", expected_version=2)
    store.rollback(KEY, 1, token="b", expected_version=3)
    assert store.record(KEY)[1] == b"good"
    assert [entry.active for entry in store.versions(KEY)] == [False, False, True]
    assert put(store, KEY, expected_version=1).version == 4
    assert numbers(store, KEY) == [4, 3, 1]


def test_notes_and_pins_show_in_listings(store):
    put(store, KEY)
    put(store, KEY)
    store.annotate(KEY, 1, {"error": 0.5})
    store.annotate(KEY, 2, {"error": 0.25, "coverage": None})
    store.pin(KEY, 2, True)
    new, old = store.versions(KEY)
    assert (new.note, new.pinned) == ({"error": 0.25, "coverage": None}, True)
    assert (old.note, old.pinned) == ({"error": 0.5}, False)
    assert store.domains("grid").entries == store.recent("grid", 5) == [new]


def test_a_deleted_domain_leaves_only_its_count(store):
    put(store, KEY, rows=LARGE)
    put(store, KEY)
    store.pin(KEY, 1, True)
    store.delete(KEY, token="t")
    assert (store.pointers([KEY]), store.count("grid"), store.recent("grid", 5)) == ([None], 0, [])
    assert chunk_count(store) == 0
    assert put(store, KEY, expected_version=0) == Written(3, fresh=False)


def test_a_repeated_write_is_applied_once_even_after_later_ones(store):
    assert store.replayed(KEY, "first") is None
    put(store, KEY, token="first", expected_version=0)
    put(store, KEY)
    assert put(store, KEY, token="first", expected_version=0) == Written(1, fresh=False)
    assert store.replayed(KEY, "first") == 1
    store.rollback(KEY, 1, token="back", expected_version=2)
    put(store, KEY)
    store.rollback(KEY, 1, token="back", expected_version=2)
    assert store.record(KEY)[0].version == 3
    store.delete(KEY, token="gone")
    assert put(store, KEY, token="first").version == 1
    assert store.pointers([KEY]) == [None]
    put(store, KEY)
    store.delete(KEY, token="gone")
    assert numbers(store, KEY) == [4]


def test_of_forty_racing_writers_one_wins(store):
    put(store, KEY)
    outcomes = race(lambda index: put(store, KEY, b"%d" % index, expected_version=1), 40)
    assert sum(isinstance(outcome, VersionConflictError) for outcome in outcomes) == 39
    assert store.record(KEY)[1] == b"%d" % outcomes.index(Written(2, fresh=False))
    assert chunk_count(store) == 4


def test_racing_writers_each_get_a_version_and_their_retries_get_the_same(store):
    outcomes = race(lambda index: put(store, KEY, token=str(index % 10)).version, 20)
    assert sorted(outcomes[:10]) == list(range(1, 11))
    assert outcomes[:10] == outcomes[10:]


@pytest.mark.parametrize("size", [0, CHUNK_BYTES, len(LARGE)])
def test_blobs_round_trip_at_the_edges_of_a_chunk(store, size):
    put(store, KEY, LARGE[:size], LARGE[:size][::-1])
    assert store.record(KEY)[1] == LARGE[:size]
    assert store.rows(KEY, 1) == LARGE[:size][::-1]


def interrupt(monkeypatch, store, method, action):
    """Run `action` just before the backend's next call of `method`."""
    original = getattr(store.backend, method)

    def interrupted(*arguments):
        monkeypatch.undo()
        action(*arguments)
        return original(*arguments)

    monkeypatch.setattr(store.backend, method, interrupted)


def test_an_upload_that_loses_its_race_is_removed(store, monkeypatch):
    interrupt(monkeypatch, store, "commit", lambda *_: put(store, KEY, b"winner"))
    with pytest.raises(VersionConflictError):
        put(store, KEY, rows=LARGE, expected_version=0)
    wait_for(lambda: chunk_count(store) == 2, seconds=10)


def test_an_upload_that_lost_a_chunk_is_not_committed(store, monkeypatch):
    def lose_one(key, change):
        store.backend.discard(key, change.adopted[:1])
        wait_for(lambda: store.backend.chunk(key, change.adopted[0]) is None, seconds=10)

    interrupt(monkeypatch, store, "commit", lose_one)
    with pytest.raises(StoreUnavailableError, match="nothing was changed"):
        put(store, KEY, rows=LARGE)
    assert store.pointers([KEY]) == [None]


def test_a_commit_that_is_sent_twice_keeps_its_chunks(store, url, opened, monkeypatch):
    interrupt(monkeypatch, store, "commit", store.backend.commit)
    assert put(store, KEY, rows=LARGE).version == 1
    assert numbers(store, KEY) == [1]
    assert opened(url).rows(KEY, 1) == LARGE


def test_a_read_that_a_writer_overtakes_gets_the_new_version(url, opened, monkeypatch):
    store = opened(url, keep_versions=1)
    put(store, KEY, b"old")
    interrupt(monkeypatch, store, "chunk", lambda *_: put(store, KEY, b"new"))
    assert store.record(KEY)[1] == b"new"


def test_names_stay_apart_and_page_in_order(store):
    keys = [Key("m", name) for name in AWKWARD] + [Key(name, "d") for name in AWKWARD]
    for key in keys:
        put(store, key, repr(key).encode())
    assert [store.record(key)[1] for key in keys] == [repr(key).encode() for key in keys]
    assert sorted(store.backend.models()) == sorted(["m", *AWKWARD])
    for limit in (1, 5, len(AWKWARD)):
        pages = [store.domains("m", limit=limit)]
        while pages[-1].cursor is not None:
            pages.append(store.domains("m", cursor=pages[-1].cursor, limit=limit))
        assert [entry.key.domain for page in pages for entry in page.entries] == sorted(AWKWARD)
        assert pages[-1].entries
    assert store.count("m") == len(AWKWARD)


def test_recent_lists_the_latest_writes_first(store):
    for name in "bcab":
        put(store, Key("grid", name))
    assert [entry.key.domain for entry in store.recent("grid", 2)] == ["b", "a"]
    assert store.recent("grid", 0) == []


def test_a_corrupt_blob_fails_that_version_alone(store):
    for key in (KEY, KEY, OTHER):
        put(store, key)
    corrupt_blob(store, KEY, 2)
    corrupt_blob(store, KEY, 1, "rows")
    for read in (lambda: store.record(KEY), lambda: store.rows(KEY, 1)):
        with pytest.raises(UnreadableRecordError, match=r"line-6-out.*corrupt"):
            read()
    assert store.record(OTHER)[1] == store.record(KEY, 1)[1] == b"record"
    put(store, KEY)
    assert store.record(KEY)[1] == b"record"


@pytest.mark.parametrize(
    ("revise", "cause"),
    [(lambda stored: stored[:40], "corrupt"), (lambda stored: stored.replace(b'"format":1', b'"format":2'), "newer")],
    ids=["corrupt", "newer"],
)
def test_an_unreadable_history_fails_that_domain_alone_until_it_is_deleted(store, revise, cause):
    put(store, KEY)
    put(store, OTHER)
    before = store.pointers([KEY, OTHER])
    replace_documents(store, KEY, revise)
    for call in (store.record, store.versions, lambda key: put(store, key)):
        with pytest.raises(UnreadableRecordError, match=rf"line-6-out.*{cause}"):
            call(KEY)
    broken, intact = store.pointers([KEY, OTHER])
    assert broken not in (None, before[0])
    assert intact == before[1]
    assert [entry.key for entry in store.domains("grid").entries] == [OTHER]
    store.delete(KEY, token="t")
    assert not put(store, KEY).fresh


def test_everything_survives_a_journey_through_sqlite(store, opened, tmp_path):
    keys = [KEY, Key("forecast", "pump {7}\n"), Key("whiten", "é")]
    for key in keys:
        put(store, key, b"one" + key.model.encode(), LARGE if key == KEY else b"", {"n_samples": 3})
        put(store, key, b"two", b"rows")
    store.pin(KEY, 2, True)
    store.annotate(KEY, 1, {"error": 0.1})
    store.rollback(KEY, 1, token="t")

    def contents():
        entries = [entry for key in keys for entry in store.versions(key)]
        return [(each, store.record(each.key, each.version), store.rows(each.key, each.version)) for each in entries]

    def copy(source, target):
        with (tmp_path / "export").open("w+b") as file:
            assert export_store(source, file).versions == 6
            file.seek(0)
            report = import_store(target, file)
        assert (report.domains, report.versions, report.problems) == (3, 6, [])

    before, elsewhere = contents(), opened(f"sqlite:///{tmp_path}/elsewhere.db", keep_versions=1)
    copy(store, elsewhere)
    for key in keys:
        store.delete(key, token="t")
    copy(elsewhere, store)
    assert contents() == before
    assert put(store, KEY).version == 3

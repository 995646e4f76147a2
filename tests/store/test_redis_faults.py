"""Redis stalled, killed, full and failing over. `benchmarks.outages` times what these tests only require to happen."""

import socket
import threading
from contextlib import suppress

import pytest

from calibrant_store import Key, StoreError, StoreUnavailableError, open_store
from calibrant_store.backends.redis import link
from calibrant_store.blobs import CHUNK_BYTES
from support.redis import (
    PASSWORD,
    QUOTED_PASSWORD,
    SERVICE,
    make_certificate,
    redis_cluster,
    redis_sentinel,
    redis_server,
)
from support.service import wait_for
from support.stores import chunk_count, numbers, put, race

KEY = Key("grid", "line-6-out")


@pytest.fixture
def server(tmp_path):
    with redis_server(tmp_path) as server:
        yield server


def eventually(call):
    def attempt():
        with suppress(StoreUnavailableError):
            return [call()]

    return wait_for(attempt, seconds=30)[0]


def test_a_store_opened_while_its_server_is_down_works_once_it_is_back(server, opened):
    put(opened(server.url), KEY, rows=bytes(2 * CHUNK_BYTES))
    server.kill()
    store = opened(server.url)
    with pytest.raises(StoreUnavailableError, match=f"127.0.0.1:{server.port}"):
        store.ping()
    server.start()
    assert store.rows(KEY, 1) == bytes(2 * CHUNK_BYTES)
    assert server.client.info("keyspace")["db0"]["expires"] == 0


def test_a_stall_fails_every_caller_and_a_retried_write_is_applied_once(server, opened):
    store = opened(server.url)
    put(store, KEY)
    with server.stalled():
        outcomes = race(lambda index: store.pointers([KEY]) if index else put(store, KEY, token="retried"), 40)
    assert all(isinstance(outcome, StoreUnavailableError) for outcome in outcomes)
    assert put(store, KEY, token="retried").version == 2
    assert numbers(store, KEY) == [2, 1]


def test_writes_follow_a_name_that_has_moved_to_a_new_primary(server, opened, monkeypatch, tmp_path):
    store, lookup = opened(server.url), socket.getaddrinfo
    with redis_server(tmp_path) as promoted:
        server.client.replicaof("127.0.0.1", promoted.port)
        monkeypatch.setattr(socket, "getaddrinfo", lambda host, _, *rest: lookup(host, promoted.port, *rest))
        with pytest.raises(StoreUnavailableError, match="read only"):
            put(store, KEY)
        assert put(store, KEY).version == 1


def test_a_name_lookup_that_hangs_fails_the_call(server, opened, monkeypatch):
    store, release = opened(server.url), threading.Event()
    server.client.client_kill_filter(_type="normal")
    lookup = socket.getaddrinfo
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments: release.wait(30) and lookup(*arguments))
    with pytest.raises(StoreUnavailableError, match="no answer"):
        store.ping()
    release.set()


def test_a_full_server_refuses_writes_whole_and_still_reads_and_deletes(server, opened):
    store = opened(server.url)
    put(store, KEY)
    server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] + 6 * CHUNK_BYTES)
    with pytest.raises(StoreUnavailableError, match="maxmemory"):
        put(store, KEY, rows=bytes(16 * CHUNK_BYTES))
    wait_for(lambda: chunk_count(store) == 2, seconds=10)
    server.client.config_set("maxmemory", 1)
    with pytest.raises(StoreUnavailableError, match="maxmemory"):
        put(store, KEY)
    assert (numbers(store, KEY), store.record(KEY)[1]) == ([1], b"record")
    store.delete(KEY, token="t")
    assert chunk_count(store) == 0


def test_a_planned_failover_is_followed_while_the_old_primary_still_answers(tmp_path, opened):
    with redis_sentinel(tmp_path, replicated=True) as group:
        store = opened(group.url)
        put(store, KEY)
        wait_for(lambda: group.replica.client.dbsize() == group.primary.client.dbsize())
        group.sentinel.client.execute_command("SENTINEL FAILOVER", SERVICE)
        wait_for(lambda: group.sentinel.client.sentinel_master(SERVICE)["port"] == group.replica.port)
        assert group.primary.client.info("replication")["role"] == "master"
        assert eventually(lambda: put(store, KEY, token="t")).version == 2
        assert numbers(opened(group.replica.url), KEY) == [2, 1]
        group.sentinel.kill()
        assert put(store, KEY).version == 3
        assert "failover can lose" in store.durability_risks()[0]


def test_a_cluster_failover_is_followed_although_the_url_names_only_the_dead_node(tmp_path, opened):
    with redis_cluster(tmp_path, shards=1, replicated=True) as cluster:
        primary, replica = cluster.nodes
        store = opened(cluster.url)
        put(store, KEY)
        wait_for(lambda: replica.client.dbsize() == primary.client.dbsize())
        primary.kill()
        with pytest.raises(StoreUnavailableError):
            store.record(KEY)
        replica.client.execute_command("CLUSTER FAILOVER", "TAKEOVER")
        assert eventually(lambda: put(store, KEY, token="t")).version == 2
        assert store.record(KEY, 1)[1] == b"record"


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        (("appendonly", "no"), "appendonly yes"),
        (("appendfsync", "everysec"), "appendfsync always"),
        (("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru"), "noeviction"),
    ],
)
def test_each_unsafe_setting_is_reported(server, opened, setting, remedy):
    store = opened(server.url)
    assert store.durability_risks() == []
    server.client.config_set(*setting)
    [risk] = store.durability_risks()
    assert remedy in risk


def test_a_user_confined_to_the_prefix_can_work_but_cannot_check_durability(server, opened):
    rules = "on >secret ~calibrant:* +@read +@write +@scripting +@connection -@dangerous"
    server.client.execute_command("ACL SETUSER", "service", *rules.split())
    store = opened(f"redis://service:secret@127.0.0.1:{server.port}/3")
    put(store, KEY, rows=bytes(2 * CHUNK_BYTES))
    assert store.backend.models() == ["grid"]
    assert "unknown" in store.durability_risks()[0]
    assert list(server.client.info("keyspace")) == ["db3"]


def test_a_newer_schema_is_refused(server):
    open_store(server.url).close()
    assert server.client.incr("calibrant:schema") == 2
    with pytest.raises(StoreError, match=r"schema 2.*upgrade"):
        open_store(server.url)


def test_a_wrong_password_is_explained_and_not_shown(server, opened):
    with pytest.raises(StoreUnavailableError, match="invalid username-password") as caught:
        opened(server.url.replace(QUOTED_PASSWORD, "hunter2")).ping()
    assert "hunter2" not in str(caught.value)


def test_a_password_that_the_server_repeats_is_not_shown(server, opened):
    store = opened(server.url)
    with pytest.raises(StoreUnavailableError, match="unknown command") as caught:
        store.backend._link.call(lambda client: client.execute_command("NO-AUTH", PASSWORD))
    assert PASSWORD not in str(caught.value)
    assert caught.value.__context__ is None


def test_a_certificate_is_checked_for_its_issuer_and_its_host(tmp_path, opened):
    certificate = make_certificate(tmp_path)
    with redis_server(tmp_path, certificate=certificate) as server:
        opened(server.url).ping()
        for url in (
            server.url.replace(f"ssl_ca_certs={certificate}&", ""),
            server.url.replace("127.0.0.1", "localhost"),
        ):
            with pytest.raises(StoreUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
                opened(url).ping()

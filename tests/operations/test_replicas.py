"""Two service processes on one store."""

from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy

from calibrant.cli import main
from calibrant.records import decode_samples
from calibrant_store import Key, decode_record, encode_record, open_store
from support.operations import calibrate, new_domain, predict, refusal, samples, served, version
from support.service import serve, wait_for
from support.stores import corrupt_blob, put, race, replace_documents


@pytest.fixture(scope="module")
def replicas(folder, toy, store_url):
    with serve(folder, wait=False, store=store_url) as one, serve(folder, store=store_url) as other:
        wait_for(one.ready)
        yield one, other


@pytest.fixture
def store(store_url):
    with closing(open_store(store_url)) as store:
        yield store


@pytest.fixture
def domain():
    return new_domain()


def route(domain, tail=""):
    return f"/models/toy/domains/{domain}{tail}"


def test_no_replica_serves_what_an_acknowledged_write_replaced(replicas, toy, domain):
    writer, reader = replicas
    assert refusal(predict(reader, domain)) == (404, "not_found")
    # Each write follows a read at once, so the reader's lease is as long as it can be.
    for number in (1, 2, 3):
        assert version(calibrate(writer, toy, domain, shift=10 * number)) == number
        assert served(reader, toy, domain) == (number, 10 * number, [])
    writer.ok(route(domain, "/rollback"), version=1)
    assert served(reader, toy, domain) == served(reader, toy, domain, version=1) == (1, 10, [])
    assert writer.http.delete(route(domain)).status_code == 200
    assert predict(reader, domain).status_code == predict(reader, domain, version=1).status_code == 404
    assert version(calibrate(writer, toy, domain, shift=40)) == 4
    assert served(reader, toy, domain) == (4, 40, [])


def test_no_replica_serves_what_a_finished_import_replaced(replicas, toy, domain, store_url, tmp_path):
    writer, reader = replicas
    calibrate(writer, toy, domain, shift=10)
    assert main(["export", str(tmp_path / "backup"), "--store", store_url]) == 0
    for number in (2, 3, 4):
        calibrate(writer, toy, domain, shift=10 * number)
        assert served(reader, toy, domain)[1] == 10 * number
        assert main(["import", str(tmp_path / "backup"), "--replace", "--store", store_url]) == 0
        assert served(reader, toy, domain)[1:] == (10, [])


def test_of_forty_racing_writers_one_wins(replicas, toy, domain):
    calibrate(replicas[0], toy, domain, shift=0)
    answers = race(lambda index: calibrate(replicas[index % 2], toy, domain, index, expected_version=1), 40)
    statuses = [answer.status_code for answer in answers]
    assert Counter(statuses) == {200: 1, 409: 39}
    assert [served(replica, toy, domain) for replica in replicas] == [(2, statuses.index(200), [])] * 2


def test_racing_appends_lose_no_rows(replicas, toy, domain, store):
    batches = [samples(toy, 5, count=4, seed=seed) for seed in range(17)]
    calibrate(replicas[0], toy, domain, 5, **batches[-1])
    answers = race(lambda index: calibrate(replicas[index % 2], toy, domain, 5, append=True, **batches[index]), 16)
    assert sorted(map(version, answers)) == list(range(2, 18))
    stored = decode_samples(store.rows(Key("toy", domain), 17)).arrays["inputs"]
    assert sorted(stored.tolist()) == sorted(row for batch in batches for row in batch["inputs"])


def test_a_write_that_is_retried_on_any_replica_is_applied_once(replicas, toy, domain):
    one, other = replicas
    calibrate(one, toy, domain, 5)
    answers = race(lambda index: calibrate(replicas[index % 2], toy, domain, 5, append=True, token="append"), 6)
    assert {(version(answer), answer.json()["n_samples"]) for answer in answers} == {(2, 32)}

    def roll_back(replica):
        return replica.http.post(route(domain, "/rollback"), json={"version": 1}, headers={"Idempotency-Key": "back"})

    assert roll_back(one).status_code == 200
    calibrate(one, toy, domain, 7)
    assert roll_back(other).status_code == 200
    assert served(other, toy, domain) == (3, 7, [])

    assert one.http.delete(route(domain), headers={"Idempotency-Key": "gone"}).status_code == 200
    calibrate(one, toy, domain, 9)
    assert other.http.delete(route(domain), headers={"Idempotency-Key": "gone"}).status_code == 200
    assert served(other, toy, domain) == (4, 9, [])


def flip_a_bit(store, key):
    corrupt_blob(store, key, 1)


def write_a_newer_format(store, key):
    newer = safetensors.numpy.save({"x": np.zeros(1)}, metadata={"calibrant": '{"format": 2}'})
    put(store, key, newer, summary=store.versions(key)[0].summary | {"added_later": 1})


def write_a_newer_method(store, key):
    header, arrays = decode_record(store.record(key)[1])
    header["layout"]["kind"] = "added later"
    put(store, key, encode_record(header, arrays), summary=store.versions(key)[0].summary)


def truncate_the_history(store, key):
    replace_documents(store, key, lambda stored: stored[:20])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (flip_a_bit, "corrupt"),
        (write_a_newer_format, "upgrade"),
        (write_a_newer_method, "upgrade"),
        (truncate_the_history, "corrupt"),
    ],
)
def test_an_unreadable_record_fails_that_domain_alone(replicas, toy, domain, store, damage, cause):
    service, neighbour = replicas[0], new_domain()
    for name in (domain, neighbour):
        calibrate(service, toy, name, 5)
    damage(store, Key("toy", domain))
    for response in (predict(service, domain), service.http.get(route(domain))):
        assert refusal(response) == (409, "unreadable_record")
        assert cause in response.json()["error"]["message"]
    assert served(service, toy, neighbour) == (1, 5, [])
    assert neighbour in service.http.get("/models/toy/domains").text
    assert service.http.get("/metrics").status_code == 200
    assert service.http.delete(route(domain)).status_code == 200
    assert served(service, toy, domain, version=version(calibrate(service, toy, domain, 6)))[1] == 6


def test_a_durable_store_draws_no_warning(replicas):
    assert "durable" not in replicas[0].log.read_text()

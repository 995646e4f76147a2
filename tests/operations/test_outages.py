"""The service while Redis is killed, stalled or failing over. `benchmarks.outages` times these."""

import pytest

from support.operations import calibrate, new_domain, predict, refusal, served, version
from support.redis import PASSWORD, QUOTED_PASSWORD, SERVICE, redis_sentinel, redis_server
from support.service import serve, wait_for

MAX_STALE = 4
UNAVAILABLE = (503, "store_unavailable")


@pytest.fixture(scope="module")
def redis(folder):
    # Unsafe in a power cut, though not when only the process dies.
    with redis_server(folder, appendfsync="everysec") as server:
        yield server


@pytest.fixture(scope="module")
def service(folder, toy, redis):
    with serve(folder, store=redis.url, max_stale=MAX_STALE) as service:
        yield service


def readiness(service):
    return service.http.get("/health/ready").json().get("status")


def cached_and_cold(service, toy):
    cached, cold = new_domain(), new_domain()
    for domain in (cached, cold):
        assert version(calibrate(service, toy, domain, shift=5)) == 1
    assert served(service, toy, cached) == (1, 5, [])
    return cached, cold


def check_outage(service, toy, cached, cold):
    response = predict(service, cold)
    assert refusal(response) == UNAVAILABLE
    assert int(response.headers["Retry-After"]) > 0
    wait_for(lambda: served(service, toy, cached) == (1, 5, ["stale"]), interval=0.02)
    assert served(service, toy, None) == (None, 0, [])
    assert refusal(calibrate(service, toy, cached, shift=6)) == UNAVAILABLE
    assert refusal(service.http.delete(f"/models/toy/domains/{cached}")) == UNAVAILABLE
    assert refusal(service.http.get("/models/toy/domains")) == UNAVAILABLE
    assert readiness(service) == "degraded"
    assert service.http.get("/metrics").status_code == 200
    for secret in (PASSWORD, QUOTED_PASSWORD):
        assert secret not in response.text + service.log.read_text()


def check_recovery(service, toy, cached, cold):
    wait_for(lambda: readiness(service) == "ready")
    assert served(service, toy, cached) == served(service, toy, cold) == (1, 5, [])
    assert version(calibrate(service, toy, cached, shift=7)) == 2
    assert served(service, toy, cached) == (2, 7, [])


def test_start_up_says_that_redis_is_not_durable(service):
    [line] = [line for line in service.log.read_text().splitlines() if "not durable" in line]
    assert "appendfsync always" in line


def test_redis_stalls_past_max_stale_and_resumes(service, toy, redis):
    cached, cold = cached_and_cold(service, toy)
    with redis.stalled():
        check_outage(service, toy, cached, cold)
        wait_for(lambda: predict(service, cached).status_code != 200)
        assert refusal(predict(service, cached)) == UNAVAILABLE
        wait_for(lambda: not service.ready())
        assert service.http.get("/health/live").status_code == 200
    check_recovery(service, toy, cached, cold)


def test_redis_is_killed_and_restarted(service, toy, redis):
    domains = cached_and_cold(service, toy)
    redis.kill()
    try:
        check_outage(service, toy, *domains)
    finally:
        redis.start()
    check_recovery(service, toy, *domains)


def test_sentinel_promotes_the_replica_of_a_killed_primary(folder, toy):
    with redis_sentinel(folder, replicated=True) as group, serve(folder, store=group.url) as service:
        domains = cached_and_cold(service, toy)
        wait_for(lambda: group.replica.client.dbsize() == group.primary.client.dbsize())
        # A quorum that one Sentinel cannot meet holds the failover back while the outage is checked.
        group.sentinel.client.sentinel_set(SERVICE, "quorum", 2)
        group.primary.kill()
        check_outage(service, toy, *domains)
        group.sentinel.client.sentinel_set(SERVICE, "quorum", 1)
        check_recovery(service, toy, *domains)
        assert group.replica.client.info("replication")["role"] == "master"

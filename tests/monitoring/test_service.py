"""/metrics on real processes: several workers, one of which dies, and a store that goes away."""

import psutil
import pytest

from support.metrics import Scrape
from support.models import write_surrogate
from support.redis import redis_server
from support.service import serve, wait_for


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    toy = write_surrogate(folder / "models" / "toy")
    with redis_server(folder) as redis, serve(folder, workers=2, store=redis.url) as service:
        # A new connection for each request, so that both workers get some.
        service.http.headers["Connection"] = "close"
        wait_for(lambda: scrape(service).value("calibrant_workers") == 2)
        service.ok("/calibrate", model="toy", domain="a", method="zca", outputs=toy(toy.draw(32, 1)) + 1)
        yield service, redis, toy


def scrape(service):
    return Scrape(service.http.get("/metrics").raise_for_status().content)


def test_a_scrape_survives_the_store(running):
    service, redis, _ = running
    assert scrape(service).domains("calibrant_covariance_error") == {"a"}
    redis.kill()
    assert scrape(service).value("calibrant_store_up") == 0
    redis.start()
    wait_for(lambda: scrape(service).value("calibrant_store_up") == 1, seconds=20)


def test_counters_add_up_and_never_fall_when_a_worker_dies(running):
    service, _, toy = running
    seen = []

    def answered():
        seen.append(scrape(service).value("calibrant_requests_total", route="/predict", status="200"))
        return seen[-1]

    def predict_without(worker, count):
        """Stopping one worker makes sure that the other one answers."""
        worker.suspend()
        wait_for(lambda: worker.status() == psutil.STATUS_STOPPED)
        for _ in range(count):
            service.ok("/predict", model="toy", inputs=toy.draw(1, 0))
        answered()
        worker.resume()

    children = psutil.Process(service.process.pid).children()
    first, second = (child for child in children if "spawn_main" in " ".join(child.cmdline()))
    predict_without(first, 7)
    predict_without(second, 11)
    assert {answered() for _ in range(6)} == {18}

    first.kill()
    assert answered() == 18
    predict_without(second, 5)
    assert {answered() for _ in range(6)} == {23}
    assert seen == sorted(seen)

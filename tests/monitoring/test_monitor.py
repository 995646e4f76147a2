import subprocess
import time
import uuid

import numpy as np
import pytest

from calibrant.monitoring import Baseline, Monitor
from calibrant.settings import Settings
from calibrant_store import Key, open_store
from support.metrics import ROOT, Scrape, tool

HOSTILE = 'a"b\\n} 1 # <i>é {x="y"}'


@pytest.fixture
def store(tmp_path):
    opened = open_store(f"sqlite:///{tmp_path}/store.db")
    yield opened
    opened.close()


def monitor_of(store, shared=None, **settings):
    return Monitor(Settings(**settings), store, lambda: ["grid", "forecast"], shared)


def put(store, domain, model="grid", **figures):
    """Store a version, and return the baseline that goes with it."""
    summary = {"method": "zca", "chosen": "zca", "n_samples": 32, "warnings": ["few_rows"], "figures": figures}
    store.put(Key(model, domain), uuid.uuid4().bytes, b"", summary, token=uuid.uuid4().hex)
    (pointer,) = store.pointers([Key(model, domain)])
    return Baseline(pointer.digest, np.zeros(2), np.ones(2), np.ones(2), 32)


def test_requests_are_counted_and_timed(store):
    monitor = monitor_of(store)
    monitor.request("/predict", 200, 0.001)
    monitor.tick()
    monitor.request("/predict", 200, 0.002)
    monitor.request("/predict", 405, 100)
    scrape = Scrape(monitor.render())
    counts = {
        sample.labels["status"]: sample.value for sample in scrape.select("calibrant_requests_total") if sample.value
    }
    assert counts == {"200": 2, "405": 1}
    buckets = scrape.select("calibrant_request_duration_seconds_bucket", route="/predict")
    for bucket in buckets:
        assert bucket.value == sum(seconds <= float(bucket.labels["le"]) for seconds in (0.001, 0.002, 100))
    assert buckets[-1].labels["le"] == "+Inf"
    assert scrape.value("calibrant_request_duration_seconds_sum", route="/predict") == pytest.approx(100.003)
    assert scrape.value("calibrant_request_latency_seconds") == pytest.approx(50.001)


def test_rare_events_start_at_zero(store):
    scrape = Scrape(monitor_of(store).render())
    assert scrape.value("calibrant_requests_total", route="/calibrate", status="500") == 0
    assert scrape.value("calibrant_fit_duration_seconds_count", method="anchored") == 0


def test_domain_gauges_follow_the_store(store):
    monitor, key = monitor_of(store), Key("grid", HOSTILE)
    monitor.served(key, put(store, HOSTILE, covariance_error=0.5), np.full((40, 2), 3.0), 10)
    note = {"error": 0.1, "source_error": 0.9, "coverage": None, "interval": None, "n_samples": 7, "time": time.time()}
    store.annotate(key, 1, note)
    scrape = Scrape(monitor.render())
    assert scrape.value("calibrant_covariance_error", model="grid", domain=HOSTILE) == 0.5
    assert scrape.value("calibrant_evaluation_error") == 0.1
    assert scrape.value("calibrant_drift") == pytest.approx(3)
    assert scrape.value("calibrant_extrapolation_ratio") == 0.25
    assert not scrape.select("calibrant_evaluation_coverage")

    put(store, HOSTILE, covariance_error=0.25)
    scrape = Scrape(monitor.render())
    assert scrape.value("calibrant_covariance_error") == 0.25
    assert not scrape.select("calibrant_drift") + scrape.select("calibrant_evaluation_error")

    store.delete(key, token="delete")
    assert not [sample for sample in Scrape(monitor.render()).samples if "domain" in sample.labels]


def test_the_cap_keeps_each_models_newest_domains_and_watches_them(store):
    monitor = monitor_of(store, max_metric_domains=3)
    put(store, "pump", model="forecast")
    baselines = {name: put(store, name) for name in "abcde"}
    for _ in range(2):
        for name, baseline in baselines.items():
            monitor.served(Key("grid", name), baseline, np.zeros((32, 2)), 0)
        scrape = Scrape(monitor.render())
    assert scrape.domains() == {"pump", "d", "e"}
    assert scrape.domains("calibrant_drift") == {"d", "e"}
    assert scrape.value("calibrant_omitted_domains") == 3
    assert scrape.value("calibrant_domains", model="grid") == 5


def test_workers_add_up_and_a_dead_one_keeps_only_its_counters(store, tmp_path, monkeypatch):
    baseline = put(store, "outage")
    first, second = monitor_of(store, tmp_path), monitor_of(store, tmp_path)
    for worker, unfamiliar_rows in ((first, 0), (second, 32)):
        worker.request("/predict", 200, 0.001)
        worker.cache_size(100)
        worker.served(Key("grid", "outage"), baseline, np.zeros((32, 2)), unfamiliar_rows)
    second.store_health(False)
    second.tick()

    def figures():
        scrape = Scrape(first.render())
        gauges = ("workers", "cache_bytes", "store_up", "extrapolation_ratio")
        answered = scrape.value("calibrant_requests_total", route="/predict", status="200")
        return answered, *(scrape.value(f"calibrant_{name}") for name in gauges)

    assert figures() == (2, 2, 200, 0, 0.5)
    later = time.monotonic() + 60
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert figures() == (2, 1, 100, 1, 0)


def test_an_unwritable_shared_folder_is_logged_once(store, tmp_path, caplog):
    monitor = monitor_of(store, tmp_path / "gone")
    monitor.tick()
    monitor.tick()
    assert len(caplog.records) == 1
    assert Scrape(monitor.render()).value("calibrant_workers") == 0


def test_every_metric_is_documented(store):
    manual = (ROOT / "docs/metrics.md").read_text()
    families = Scrape(monitor_of(store).render()).families
    names = [family.name + ("_total" if family.type == "counter" else "") for family in families]
    assert "calibrant_covariance_error" in names
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_promtool_accepts_the_metrics(store):
    put(store, HOSTILE, covariance_error=0.5)
    subprocess.run([tool("promtool"), "check", "metrics"], input=monitor_of(store).render(), check=True)

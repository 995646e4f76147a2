"""Real traffic through the real service into a real Prometheus, read with the shipped dashboards and rules."""

import json
import math
import subprocess
from contextlib import contextmanager, suppress
from functools import partial

import httpx
import numpy as np
import pytest
import yaml

from calibrant.demo import lorenz63
from support.metrics import ROOT, tool
from support.models import write_surrogate
from support.service import free_port, serve, wait_for

DRIFTED = 'moved "north" \\ {é}'
VARIABLES = {"$__rate_interval": "10m", "$instance": ".*", "$model": ".*", "$domain": ".*"}
PANELS = {
    panel["title"]: [target["expr"] for target in panel["targets"]]
    for path in sorted((ROOT / "docker/grafana/dashboards").glob("*.json"))
    for panel in json.loads(path.read_text())["panels"]
}


def write_config(folder, target, key):
    """The shipped configuration, but quick, and with alerts that do not wait."""
    config, rules = (
        yaml.safe_load((ROOT / "docker/prometheus" / name).read_text()) for name in ("prometheus.yml", "alerts.yml")
    )
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [target]}]
    job["authorization"]["credentials_file"] = "key"
    for group in rules["groups"]:
        for rule in group["rules"]:
            rule.pop("for", None)
    (folder / "key").write_text(key)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "alerts.yml").write_text(yaml.safe_dump(rules))


@contextmanager
def prometheus(folder):
    """Yields a client of a Prometheus that has the compose file's web options."""
    address = f"127.0.0.1:{free_port()}"

    def ready():
        with suppress(httpx.TransportError):
            return http.get("/-/ready").is_success

    files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    shipped = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["prometheus"]["command"]
    web = [option for option in shipped if option.startswith("--web.")]
    command = [tool("prometheus"), *files, *web, f"--web.listen-address={address}", "--log.level=error"]
    http = httpx.Client(base_url=f"http://{address}", trust_env=False)
    with http, subprocess.Popen(command, cwd=folder) as process:
        try:
            wait_for(ready)
            yield http
        finally:
            process.kill()


def series_of(http, expression):
    """The answer to a query with Grafana's variables, as (labels, value)."""
    for name, value in VARIABLES.items():
        expression = expression.replace(name, value)
    answer = http.post("/api/v1/query", data={"query": expression}).raise_for_status().json()
    return [(series["metric"], float(series["value"][1])) for series in answer["data"]["result"]]


def drive(service, toy):
    """Calibrate two like domains, and query one of them far from its rows. Returns the other's diagnostics."""

    def labelled(count, seed):
        inputs = toy.draw(count, seed)
        noise = np.random.default_rng(seed).normal(0, 0.01, (count, 3))
        return {"model": "toy", "inputs": inputs, "outputs": 1.5 * toy(inputs) + 2 + noise * toy.outputs.std(0)}

    service.ok("/calibrate", domain=DRIFTED, **labelled(48, 1))
    diagnostics = service.ok("/calibrate", domain="steady", **labelled(48, 1))["diagnostics"]
    service.ok("/calibrate", model="toy", domain="unpaired", method="zca", outputs=labelled(48, 2)["outputs"])
    service.ok("/calibrate", domain="lorenz", method="dynabase", trajectory=lorenz63(300))
    service.ok("/evaluate", domain="steady", interval=0.9, **labelled(100, 3))
    for seed in range(10, 14):
        inputs = toy.draw(32, seed)
        service.ok("/predict", model="toy", domain="steady", inputs=inputs)
        service.ok("/predict", model="toy", domain=DRIFTED, inputs=inputs + 10 * toy.inputs.std(0))
        service.ok("/predict", model="toy", domain="steady", inputs=inputs[:1])
    assert service.post("/predict", model="toy", domain="absent", inputs=inputs).status_code == 404
    return diagnostics


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    toy = write_surrogate(folder / "models" / "toy")
    write_config(folder, f"127.0.0.1:{port}", "reader")
    with prometheus(folder) as http, serve(folder, port=port, api_key="writer", read_key="reader") as service:
        query = partial(series_of, http)
        wait_for(lambda: query("calibrant_workers"))
        diagnostics = drive(service, toy)
        wait_for(lambda: query('calibrant_requests_total{route="/predict", status="404"} > 0'))
        yield query, diagnostics, http


@pytest.mark.parametrize("title", PANELS)
def test_every_panel_has_finite_data(scraped, title):
    query, *_ = scraped
    for expression in PANELS[title]:
        values = [value for _, value in query(expression)]
        assert values, expression
        assert all(map(math.isfinite, values)), expression


def test_panels_show_what_happened(scraped):
    query, diagnostics, _ = scraped

    def shown(title, target=0):
        return {labels.get("domain"): value for labels, value in query(PANELS[title][target])}

    assert shown("Store") == shown("Replicas up") == {None: 1}
    assert shown("Domains") == shown("Domains described") == {None: 4}
    assert shown("Samples") == {"steady": 48, DRIFTED: 48, "unpaired": 48, "lorenz": 300}
    assert shown("Covariance error")["steady"] == diagnostics["covariance_error"]
    assert shown("Covariance error", 1)["steady"] == diagnostics["covariance_noise_floor"]
    assert query('calibrant_requests_total{route="/predict", status="200"}')[0][1] == 12


def test_other_web_pages_may_not_read_prometheus(scraped):
    *_, http = scraped
    answer = http.get("/api/v1/label/domain/values", headers={"Origin": "https://example.com"})
    assert "steady" in answer.json()["data"]
    assert "access-control-allow-origin" not in answer.headers


def test_injected_drift_alerts_on_that_domain_alone(scraped):
    query, *_ = scraped
    wait_for(lambda: query('ALERTS{alertname="CalibrantDrift", alertstate="firing"}'), seconds=20)
    assert {labels["domain"] for labels, _ in query('ALERTS{domain!=""}')} == {DRIFTED}

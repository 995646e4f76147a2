"""What can be checked of the deployment files without a container engine, a cluster or Grafana."""

import dataclasses
import itertools
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from calibrant.settings import Settings, variable
from support.metrics import ROOT, tool

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
DASHBOARDS = sorted((ROOT / "docker/grafana/dashboards").glob("*.json"))
KUBERNETES = ROOT / "docker/kubernetes"


def read(path):
    return yaml.safe_load((ROOT / path).read_text())


def compose(*overrides, **variables):
    """The services, as Compose resolves them."""
    files = [word for file in ("docker-compose.yml", *overrides) for word in ("-f", file)]
    command = [tool("docker-compose"), "--env-file", os.devnull, *files, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=variables))["services"]


def on_host(service, path):
    """The file in this repository that a container sees at `path`."""
    (mount,) = [mount for mount in service["volumes"] if Path(path).is_relative_to(mount["target"])]
    return Path(mount["source"]) / Path(path).relative_to(mount["target"])


@pytest.mark.parametrize("overrides", [(), ("docker-compose.gpu.yml",)])
def test_compose_publishes_on_loopback_and_names_what_exists(overrides):
    services = compose(*overrides)
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", [])] == ["127.0.0.1"] * 3
    binds = [mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"]
    assert {(Path(mount["source"]).is_dir(), mount["read_only"]) for mount in binds} == {(True, True)}
    build = services.pop("calibrant")["build"]
    assert Path(build["context"], build["dockerfile"]).read_text() == DOCKERFILE
    assert set(build.get("args", {})) <= set(re.findall(r"^ARG (\w+)", DOCKERFILE, re.MULTILINE))
    assert all("healthcheck" in service and re.search(r":v?\d", service["image"]) for service in services.values())


@pytest.mark.parametrize(
    ("variables", "key"),
    [({}, ""), ({"CALIBRANT_API_KEY": "w"}, "w"), ({"CALIBRANT_API_KEY": "w", "CALIBRANT_READ_KEY": "r"}, "r")],
)
def test_prometheus_gets_the_weakest_key_that_works(variables, key):
    assert compose(**variables)["prometheus"]["environment"]["SCRAPE_KEY"] == key


def test_containers_find_their_configuration():
    services = compose()
    prometheus, grafana = services["prometheus"], services["grafana"]
    config = on_host(prometheus, prometheus["command"][0].removeprefix("--config.file="))
    (job,) = read(config)["scrape_configs"]
    assert f"> {job['authorization']['credentials_file']} " in prometheus["entrypoint"][2]
    assert job["static_configs"] == [{"targets": [f"calibrant:{services['calibrant']['ports'][0]['target']}"]}]
    assert [(config.parent / name).is_file() for name in read(config)["rule_files"]] == [True]
    (provider,) = read(on_host(grafana, "/etc/grafana/provisioning/dashboards/calibrant.yml"))["providers"]
    assert sorted(on_host(grafana, provider["options"]["path"]).iterdir()) == DASHBOARDS
    assert on_host(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]) in DASHBOARDS


def test_the_image_copies_what_exists_and_does_not_run_as_root():
    copied = {word for line in re.findall(r"^COPY (.*)", DOCKERFILE, re.MULTILINE) for word in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert [name for name in copied if not (ROOT / name).exists()] == []
    pod = read(KUBERNETES / "deployment.yaml")["spec"]["template"]["spec"]
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE) == [str(pod["securityContext"]["runAsUser"])] != ["0"]


def test_every_variable_is_a_setting():
    files = [ROOT / "docker/Dockerfile", *ROOT.glob("docker-compose*.yml"), *KUBERNETES.iterdir()]
    used = {name for file in files for name in re.findall(r"CALIBRANT_\w+", file.read_text())}
    assert {"CALIBRANT_STORE"} < used <= {variable(field.name) for field in dataclasses.fields(Settings)}


def test_kubernetes_objects_refer_to_each_other():
    names = [*read(KUBERNETES / "kustomization.yaml")["resources"], "pod-monitor.yaml"]
    objects = {item["kind"]: item for name in names for item in yaml.safe_load_all((KUBERNETES / name).read_text())}
    pod = objects["Deployment"]["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    (port,) = container["ports"]
    for kind in ("Deployment", "PodDisruptionBudget", "PodMonitor"):
        assert objects[kind]["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert objects["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert objects["Service"]["spec"]["ports"][0]["targetPort"] == port["name"]
    assert f"CALIBRANT_PORT={port['containerPort']} " in DOCKERFILE
    scaled = objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert scaled["name"] == objects[scaled["kind"]]["metadata"]["name"]
    claim = pod["spec"]["volumes"][0]["persistentVolumeClaim"]
    assert claim["claimName"] == objects["PersistentVolumeClaim"]["metadata"]["name"]
    assert pod["spec"]["enableServiceLinks"] is False


@pytest.mark.parametrize("path", DASHBOARDS, ids=lambda path: path.stem)
def test_panels_use_the_provisioned_source_and_do_not_overlap(path):
    dashboard = json.loads(path.read_text())
    (source,) = read("docker/grafana/provisioning/datasources/prometheus.yml")["datasources"]
    panels = dashboard["panels"]
    assert {item["datasource"]["uid"] for item in panels + dashboard["templating"]["list"]} == {source["uid"]}
    assert len({panel["id"] for panel in panels}) == len(panels)
    cells = [
        cell
        for box in (panel["gridPos"] for panel in panels)
        for cell in itertools.product(range(box["x"], box["x"] + box["w"]), range(box["y"], box["y"] + box["h"]))
    ]
    assert len(set(cells)) == len(cells)
    assert max(x for x, _ in cells) == 23


def test_alerts_fire_when_they_should_and_not_on_noise():
    cases = Path(__file__).with_name("alert_cases.yml")
    subprocess.run([tool("promtool"), "test", "rules", cases], check=True)


def test_every_alert_has_a_case_and_an_explanation():
    alerts = {rule["alert"] for group in read("docker/prometheus/alerts.yml")["groups"] for rule in group["rules"]}
    for path in ("tests/deployment/alert_cases.yml", "docs/operations.md"):
        assert set(re.findall(r"Calibrant[A-Z]\w+", (ROOT / path).read_text())) == alerts


def test_the_workflow_is_valid():
    subprocess.run([tool("actionlint"), ".github/workflows/ci.yml"], cwd=ROOT, check=True)

import subprocess
import sys

import httpx
import pytest

from calibrant.errors import ForbiddenError, InvalidRequestError
from calibrant.settings import Settings
from calibrant.web.gate import Gate, check_exposure
from support.bodies import refusal

QUERY = {"model": "toy", "inputs": [1, 2, 3, 4]}
DOMAIN = "/models/toy/domains/any"
READS = [("POST", "/predict"), ("POST", "/evaluate"), ("GET", "/metrics"), ("GET", "/models"), ("GET", DOMAIN)]
WRITES = [
    ("POST", "/calibrate"),
    ("POST", f"{DOMAIN}/rollback"),
    ("POST", f"{DOMAIN}/refit"),
    ("PUT", f"{DOMAIN}/versions/1/pin"),
    ("DELETE", DOMAIN),
]


@pytest.fixture
def stranger(guarded):
    with httpx.Client(base_url=guarded.url, trust_env=False) as client:
        yield client


def test_a_key_guards_all_but_health_and_docs(stranger):
    for method, path in READS + WRITES + [("GET", "/nothing")]:
        for wrong in ("", "Bearer", "Bearer write-secre", "Basic write-secret", "write-secret"):
            response = stranger.request(method, path, json=QUERY, headers={"Authorization": wrong})
            assert "unauthorized" in refusal(response, 401)
            assert response.headers["www-authenticate"] == "Bearer"
    assert stranger.post("/v2/models/toy/infer", json={}).status_code == 401
    for path in ("/health/live", "/health/ready", "/v2/health/ready", "/docs", "/openapi.json", "/"):
        assert stranger.get(path).status_code == 200
    assert stranger.get("/docs/static/swagger-ui-bundle.js").status_code == 200
    assert "unknown_route" in refusal(stranger.get("/docs/static/nothing.js"), 404)


def test_the_read_only_key_cannot_write(stranger):
    stranger.headers["Authorization"] = "bearer read-secret"
    assert [stranger.request(*route, json=QUERY).status_code for route in READS] == [200, 422, 200, 200, 404]
    for route in WRITES:
        assert "read_only_key" in refusal(stranger.request(*route, json=QUERY), 403)


def test_keys_reach_neither_logs_nor_errors(guarded, stranger):
    response = stranger.post("/predict?key=write-secret", headers={"Authorization": "Bearer other-secret"})
    assert response.status_code == 401
    assert "secret" not in response.text + guarded.log.read_text() + repr(Settings(api_key="secret"))


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ],
)
def test_with_no_key_other_sites_are_refused(service, headers):
    for route in READS + WRITES:
        refusal(service.http.request(*route, json=QUERY, headers=headers), 403)


def test_with_no_key_the_services_own_page_is_served(service):
    for headers in ({"Origin": service.url}, {"Sec-Fetch-Site": "same-origin"}, {"Host": "localhost:80"}):
        assert service.http.post("/predict", json=QUERY, headers=headers).status_code == 200


def test_an_opted_out_service_answers_programs_by_any_name_and_browsers_by_known_ones():
    gate = Gate(Settings(allow_unauthenticated=True, allowed_hosts="lab.example"))
    browser = {b"user-agent": b"Mozilla/5.0"}
    assert gate.admit("/metrics", {b"host": b"calibrant:8000"}, writes=False)
    assert gate.admit("/models", {b"host": b"Lab.example:8000", **browser}, writes=False)
    with pytest.raises(ForbiddenError):
        gate.admit("/models", {b"host": b"calibrant:8000", **browser}, writes=False)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "lab.example"])
def test_with_no_key_only_loopback_may_be_bound(host):
    with pytest.raises(InvalidRequestError, match="allow-unauthenticated"):
        check_exposure(Settings(host=host))
    for safe in ({"api_key": "key"}, {"allow_unauthenticated": True}, {"host": "::1"}, {"host": "localhost"}):
        check_exposure(Settings(**{"host": host, **safe}))


def test_a_missing_device_ends_serve_with_one_line(tmp_path):
    command = [sys.executable, "-m", "calibrant", "serve", "--device", "cuda:99", "--store", f"sqlite:///{tmp_path}/s"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "no device cuda:99" in result.stderr

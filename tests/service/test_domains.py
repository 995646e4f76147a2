from urllib.parse import quote

import numpy as np
import pytest

from support.bodies import refusal


@pytest.fixture
def shift(service, toy, domain):
    """Calibrate the domain to the source model plus a constant."""
    inputs = toy.draw(16)
    return lambda by, name=domain: service.ok(
        "/calibrate", model="toy", domain=name, inputs=inputs, outputs=toy(inputs) + by
    )


@pytest.fixture
def served(service, toy, domain):
    """The version that answers, and its constant."""

    def ask(name=domain, **fields):
        answer = service.ok("/predict", model="toy", domain=name, inputs=toy.draw(1), **fields)
        return answer["version"], round(float(np.mean(answer["outputs"] - toy(toy.draw(1)))))

    return ask


def test_versions_rollback_and_delete_take_effect_at_once(service, domain, shift, served):
    path = f"/models/toy/domains/{domain}"
    for version in (1, 2):
        assert shift(10 * version)["version"] == version
        assert served() == (version, 10 * version)
    assert served(version=1) == (1, 10)
    assert "version" in refusal(service.post(f"{path}/rollback", version=9), 404)
    refusal(service.post(f"{path}/rollback", version=1, expected_version=1), 409)
    service.ok(f"{path}/rollback", version=1)
    assert served() == (1, 10) and served(version=2) == (2, 20)
    listed = service.http.get(f"{path}/versions").json()["versions"]
    assert [(entry["version"], entry["active"]) for entry in listed] == [(2, False), (1, True)]

    assert service.http.delete(path).status_code == 200
    for fields in ({}, {"version": 2}):
        refusal(service.post("/predict", model="toy", domain=domain, inputs=[0, 0, 0, 0], **fields), 404)
    refusal(service.http.delete(path), 404)
    assert shift(30)["version"] == 3 and served() == (3, 30)


def test_retention_spares_pinned_versions(service, domain, shift, served):
    path = f"/models/toy/domains/{domain}/versions"
    shift(1)
    assert service.http.put(f"{path}/1/pin").status_code == 200
    for by in range(2, 6):
        shift(by)
    assert [entry["version"] for entry in service.http.get(path).json()["versions"]] == [5, 4, 3, 1]
    assert served(version=1) == (1, 1)


@pytest.mark.parametrize("name", ["{a}:b", 'x",job="y', "<b>é 漢", "50%2F?#&", "..a", "1e3", "*"])
def test_a_name_stays_text(service, shift, served, name):
    assert shift(5, name)["domain"] == name
    assert served(name) == (1, 5)
    answer = service.post(f"/predict?model=toy&domain={quote(name, safe='')}", inputs=[0, 0, 0, 0])
    assert answer.json()["version"] == 1
    assert service.http.get(f"/models/toy/domains/{quote(name, safe='')}").json()["domain"] == name


def test_listing_is_paged(service, domain):
    names = [f"{domain}-{index}" for index in range(5)]
    for name in names:
        service.ok("/calibrate", model="field", domain=name, method="diagonal", outputs=np.eye(4))
    found, page = [], {"next_cursor": ""}
    while page["next_cursor"] is not None:
        page = service.http.get("/models/field/domains", params={"limit": 2, "cursor": page["next_cursor"]}).json()
        assert len(page["domains"]) <= 2
        found += [entry["domain"] for entry in page["domains"]]
    assert found == sorted(set(found)) and set(names) <= set(found)
    assert service.http.get("/models/field").json()["domains"] == len(found)


def test_models_are_described(service, toy):
    models = {model["name"]: model for model in service.http.get("/models").json()["models"]}
    assert (models["toy"]["fingerprint"], models["toy"]["output_names"]) == (
        toy.manifest.fingerprint,
        ["y0", "y1", "y2"],
    )
    assert [models[name]["kind"] for name in ("coded", "forecast", "whiten")] == ["encoder", "forecast", "whiten"]
    assert "zca" in models["toy"]["methods"] and models["field"]["input_shape"] == [2, 3]


def test_no_route_returns_calibration_rows(service, domain, cases):
    inputs, outputs = cases
    service.ok("/calibrate", model="toy", domain=domain, inputs=inputs, outputs=outputs)
    service.ok("/calibrate", domain=domain, trajectory=outputs, method="dynabase")
    for model in ("toy", "forecast"):
        text = service.http.get(f"/models/{model}/domains/{domain}?parameters=true").text
        assert '"parameters":{"' in text
        assert not any(repr(value)[:12] in text for value in [*inputs[5].tolist(), *outputs[5].tolist()])
    charts = service.http.get(f"/models/toy/domains/{domain}/charts").json()
    assert np.sum(charts["agreement"]["counts"]["calibrated"]) == outputs.size
    np.testing.assert_allclose(charts["correlation"]["matrices"]["observed"], np.corrcoef(outputs.T), atol=1e-3)

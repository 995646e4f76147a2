"""Calibrations stored in format 1 must open, and give the same answers, in every later release."""

import json
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from calibrant.cli import main
from calibrant_store import Key, open_store
from support.redis import redis_server
from support.service import serve

FIXTURE = Path(__file__).with_name("format_1")
CASES = json.loads((FIXTURE / "cases.json").read_text())


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def service(request, tmp_path_factory):
    folder, settings = shutil.copytree(FIXTURE, tmp_path_factory.mktemp("format") / "copy"), {}
    with ExitStack() as stack:
        if request.param == "redis":
            snapshot = {"dir": folder, "dbfilename": "store.rdb", "appendonly": "no"}
            settings["store"] = stack.enter_context(redis_server(folder, **snapshot)).url
        yield stack.enter_context(serve(folder, **settings))


def test_every_domain_is_listed(service):
    for model in {case["request"]["model"] for case in CASES}:
        listed = [entry["domain"] for entry in service.http.get(f"/models/{model}/domains").json()["domains"]]
        assert listed == sorted(case["request"]["domain"] for case in CASES if case["request"]["model"] == model)


@pytest.mark.parametrize("case", CASES, ids=lambda case: "{model} {domain}".format(**case["request"]))
def test_a_domain_gives_its_recorded_answer_and_its_rows_can_be_refitted(service, case):
    answer = service.ok("/predict", **case["request"])
    for field in case["answer"].keys() - {"warnings"}:
        np.testing.assert_allclose(answer[field], case["answer"][field], rtol=1e-4, atol=1e-4)
    route = "/models/{model}/domains/{domain}".format(**case["request"])
    assert service.ok(f"{route}/refit")["n_samples"] == case["n_samples"]
    assert service.http.get(f"{route}/versions").json()["versions"][1]["n_samples"] == case["n_samples"]


def test_the_export_holds_the_same_records(tmp_path):
    shutil.copy(FIXTURE / "store.db", tmp_path)
    original, imported = (f"sqlite:///{tmp_path / name}" for name in ("store.db", "imported.db"))
    assert main(["import", str(FIXTURE / "store.export"), "--store", imported]) == 0
    with closing(open_store(original)) as one, closing(open_store(imported)) as other:
        for case in CASES:
            key = Key(case["request"]["model"], case["request"]["domain"])
            assert (one.versions(key), one.record(key)) == (other.versions(key), other.record(key))

"""Calibrations stored in format 1 must open, and give the same answers, in every later release.

Running this file writes them anew: `PYTHONPATH=tests python tests/operations/test_format_1.py`. Never do so once the
format has been released.
"""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from calibrant.cli import main
from calibrant_models import forecast, surrogate
from calibrant_store import Key, open_store
from support.models import write_surrogate
from support.service import serve

FIXTURE = Path(__file__).with_name("format_1")
CASES = json.loads((FIXTURE / "cases.json").read_text()) if __name__ != "__main__" else []


@pytest.fixture(scope="module")
def service(folder):
    shutil.copytree(FIXTURE, folder, dirs_exist_ok=True)
    with serve(folder) as service:
        yield service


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


def calibrations(toy):
    """Each domain's model and name, the fields that calibrate it, and those that it is asked."""
    inputs, query = toy.draw(24), {"inputs": toy.draw(2, seed=1).tolist()}
    outputs = 1.5 * toy(inputs) + inputs[:, :1] ** 2
    for method in surrogate.METHODS:
        yield "toy", method, {"method": method, "inputs": inputs, "outputs": outputs}, query | {"interval": 0.8}
    yield "toy", "outputs-only", {"outputs": toy(inputs) + 10}, query
    series = [0.3]
    for _ in range(255):
        series.append(3.8 * series[-1] * (1 - series[-1]))
    for method in forecast.METHODS:
        yield "forecast", method, {"method": method, "trajectory": series}, {"steps": 3, "interval": 0.8}
    yield "whiten", "anchored", {"inputs": inputs}, query


def write_fixture(scratch):
    shutil.rmtree(FIXTURE, ignore_errors=True)
    toy, cases = write_surrogate(FIXTURE / "models" / "toy", inputs=2, outputs=2, hidden=(4,), rows=64), []
    with serve(scratch, models=FIXTURE / "models") as service:
        for model, domain, samples, query in calibrations(toy):
            n_samples = service.ok("/calibrate", model=model, domain=domain, **samples)["n_samples"]
            request = {"model": model, "domain": domain, **query}
            cases.append({"request": request, "answer": service.ok("/predict", **request), "n_samples": n_samples})
    (FIXTURE / "cases.json").write_text(json.dumps(cases) + "\n")
    main(["export", str(FIXTURE / "store.export"), "--store", f"sqlite:///{scratch}/store.db"])
    with closing(sqlite3.connect(scratch / "store.db")) as database:
        database.execute("VACUUM INTO ?", [str(FIXTURE / "store.db")])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_fixture(Path(scratch))

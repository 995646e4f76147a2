"""One service on SQLite while its models change, its disk fills and it is told to stop."""

import http.client
import json
import resource
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

import pytest

from calibrant.cli import main
from calibrant_models.hosting import MANIFEST
from calibrant_store import Key, open_store
from support.models import write_surrogate
from support.operations import ROW, calibrate, predict, refusal, samples, served, version
from support.service import serve, wait_for

needs_prlimit = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")


@pytest.fixture(scope="module")
def service(folder, toy):
    with serve(folder) as service:
        yield service


def listed(service):
    return {model["name"]: model for model in service.http.get("/models").json()["models"]}


@contextmanager
def under_traffic(request):
    """Repeat `request` for as long as the block runs, and collect its answers."""
    answers, done = [], Event()

    def repeat():
        while not done.wait(0.005):
            answers.append(request())

    with ThreadPoolExecutor(1) as thread:
        traffic = thread.submit(repeat)
        try:
            wait_for(lambda: answers or traffic.done())
            yield answers
        finally:
            done.set()
    traffic.result()


def test_a_model_is_added_and_removed_live(service, folder):
    assert refusal(predict(service, None, model="added")) == (404, "unknown_model")
    added = write_surrogate(folder / "models" / "added", seed=1)
    assert served(service, added, None, model="added") == (None, 0, [])
    shutil.rmtree(folder / "models" / "added")
    wait_for(lambda: "added" not in listed(service))
    assert refusal(predict(service, None, model="added")) == (404, "unknown_model")


def test_new_weights_swap_in_without_a_gap_and_old_calibrations_need_a_refit(service, folder):
    path = folder / "models" / "swapped"
    old = write_surrogate(path, seed=1)
    for domain in ("a", "b"):
        assert version(calibrate(service, old, domain, shift=5, model="swapped")) == 1
    assert served(service, old, "a", model="swapped") == (1, 5, [])

    with under_traffic(lambda: predict(service, None, model="swapped")) as answers:
        new = write_surrogate(path, seed=2)
        wait_for(lambda: listed(service)["swapped"]["fingerprint"] == new.manifest.fingerprint)
    either = [pytest.approx(model(ROW)[0], abs=1e-4) for model in (old, new)]
    assert all(answer.json()["outputs"][0] in either for answer in answers)
    for domain in ("a", "b"):
        assert refusal(predict(service, domain, model="swapped")) == (409, "outdated_calibration")

    assert main(["refit", "--model", "swapped", "--url", service.url]) == 0
    service.ok("/calibrate", model="swapped", domain="fresh", method="residual", **samples(old, 5))
    expected = predict(service, "fresh", model="swapped").json()["outputs"]
    for domain in ("a", "b"):
        answer = predict(service, domain, model="swapped").json()
        assert (answer["version"], answer["outputs"]) == (2, expected)


def test_a_broken_folder_stops_no_other_model_and_heals_live(service, folder, toy):
    path = folder / "models" / "broken"
    path.mkdir()
    (path / MANIFEST).write_text("{")
    assert refusal(predict(service, None, model="broken")) == (503, "model_unavailable")
    assert MANIFEST in listed(service)["broken"]["error"]
    assert served(service, toy, None) == (None, 0, [])
    assert service.ready()
    healed = write_surrogate(path, seed=3)
    assert served(service, healed, None, model="broken") == (None, 0, [])
    assert listed(service)["broken"]["error"] is None


def test_a_broken_replacement_leaves_the_old_model_serving(service, folder):
    path = folder / "models" / "spoiled"
    old = write_surrogate(path, seed=4)
    assert version(calibrate(service, old, "a", shift=5, model="spoiled")) == 1
    next(path.glob("*.onnx")).write_bytes(b"half a copy")
    wait_for(lambda: listed(service)["spoiled"]["error"])
    assert served(service, old, "a", model="spoiled") == (1, 5, [])


def test_a_file_that_is_gone_when_it_is_looked_at_hides_no_model(service, folder):
    path = folder / "models" / "littered"
    littered = write_surrogate(path)
    (path / "renamed").symlink_to("nothing")
    assert served(service, littered, None, model="littered") == (None, 0, [])


@needs_prlimit
def test_running_out_of_file_descriptors_drops_no_model(service, toy):
    served(service, toy, None)
    limits = resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        assert service.http.get("/models/toy").status_code != 404  # It looks at the folder.
        assert served(service, toy, None) == (None, 0, [])
    finally:
        resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, limits)


@needs_prlimit
def test_a_full_disk_refuses_writes_whole_and_keeps_serving(service, folder, toy):
    for domain in ("cached", "cold"):
        assert version(calibrate(service, toy, domain, shift=5)) == 1
    served(service, toy, "cached")
    # No file may grow much, so a write fails part of the way through, as on a full disk.
    room = (folder / "store.db-wal").stat().st_size + 10_000
    limits = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        for domain in ("cached", "new"):
            assert refusal(calibrate(service, toy, domain, shift=6)) == (503, "store_unavailable")
        assert served(service, toy, "cached") == served(service, toy, "cold") == (1, 5, [])
        assert refusal(predict(service, "new")) == (404, "not_found")
    finally:
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, limits)
    assert version(calibrate(service, toy, "cached", shift=7)) == 2
    assert served(service, toy, "cached") == (2, 7, [])


def refuses_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_sigterm_finishes_the_requests_in_hand(tmp_path):
    toy = write_surrogate(tmp_path / "models" / "toy")
    bodies = {
        "/predict": json.dumps({"model": "toy", "inputs": ROW.tolist()}).encode(),
        "/calibrate": json.dumps({"model": "toy", "domain": "last", **samples(toy, 5)}).encode(),
    }
    with serve(tmp_path) as service:
        connections = {path: http.client.HTTPConnection("127.0.0.1", service.port, timeout=60) for path in bodies}
        for path, connection in connections.items():
            headers = {"Content-Type": "application/json", "Content-Length": len(bodies[path])}
            connection.request("POST", path, bodies[path][:10], headers)
        # The loop accepts and reads one connection at a time, so a few round trips put both requests in hand.
        assert all(service.ready() for _ in range(5))
        service.process.send_signal(signal.SIGTERM)
        wait_for(lambda: refuses_connections(service.port))
        for path, connection in connections.items():
            with closing(connection):
                connection.send(bodies[path][10:])
                assert connection.getresponse().status == 200
        assert service.process.wait(30) in (0, -signal.SIGTERM)
        assert "traceback" not in service.log.read_text().lower()
    with closing(open_store(f"sqlite:///{tmp_path}/store.db")) as store:
        assert store.record(Key("toy", "last"))[0].version == 1

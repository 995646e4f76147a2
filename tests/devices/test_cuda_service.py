"""The whole service on CUDA, against the same service on the CPU."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch

from calibrant import Client, UnavailableError
from support.models import write_encoder, write_surrogate
from support.service import serve, wait_for

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")]

WAVE = np.column_stack([np.sin(np.arange(400) / 3.7), 50 + 20 * np.cos(np.arange(400) / 2.3)])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def toy(models):
    write_encoder(models / "coded", channels=2, latents=4)
    return write_surrogate(models / "toy", inputs=20, outputs=30)


@pytest.fixture(scope="module")
def services(tmp_path_factory, models, toy):
    with ExitStack() as stack:
        running = {
            device: stack.enter_context(
                serve(tmp_path_factory.mktemp(device), wait=False, models=models, device=device)
            )
            for device in ("cpu", "cuda", "auto")
        }
        for service in running.values():
            wait_for(service.ready, seconds=120)
        yield running


def assert_same_everywhere(services, ask):
    answers = []
    for service in services.values():
        with Client(service.url) as client:
            answers.append(ask(client))
    for answer in answers[1:]:
        scale = np.std(answers[0].reshape(-1, answer.shape[-1]), axis=0)
        np.testing.assert_allclose(answer / scale, answers[0] / scale, atol=2e-3)


@pytest.mark.parametrize(
    ("method", "rows"), [("auto", 64), ("auto", 20_000), ("zca", 64), ("diagonal", 64), ("bures", 64)]
)
def test_surrogates_agree(services, toy, method, rows):
    inputs, queries = toy.draw(rows), np.vstack([toy.draw(20_000, 1), np.full(20, 9.0)])
    outputs = 1.3 * toy(inputs) + 0.2 * inputs[:, :1] + 1

    def ask(client):
        client.calibrate("toy", method, inputs=inputs, outputs=outputs, method=method)
        assert client.charts("toy", method)["correlation"]
        assert client.evaluate("toy", method, inputs=inputs, outputs=outputs).error < 1
        few, many = (client.predict("toy", method, rows, interval=0.9) for rows in (queries[-2:], queries))
        assert few.warnings
        return np.vstack([few.outputs, few.upper, many.outputs, many.lower])

    assert_same_everywhere(services, ask)


@pytest.mark.parametrize("model", ["forecast", "coded"])
def test_forecasts_agree(services, model):
    histories = np.stack([WAVE[start : start + 100] for start in range(300)])

    def ask(client):
        client.calibrate(model, "wave", trajectory=WAVE)
        one = client.predict(model, "wave", steps=8, interval=0.9, paths=3)
        assert one.paths.shape == (3, 8, 2)
        return np.vstack([one.outputs[None], client.predict(model, "wave", steps=8, history=histories).outputs])

    assert_same_everywhere(services, ask)


def test_whitening_agrees(services, toy):
    def ask(client):
        client.calibrate("whiten", "site", inputs=toy.outputs[:, :8])
        return client.predict("whiten", "site", toy.outputs[:, :8]).outputs

    assert_same_everywhere(services, ask)


def test_running_out_of_memory_fails_one_request(tmp_path, models, toy):
    with Client.in_process(models=models, store=f"sqlite:///{tmp_path}/store.db", device="cuda") as client:
        client.predict("toy", None, toy.draw(1))
        torch.cuda.empty_cache()
        allowed = torch.cuda.memory_reserved() + 2**25
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
        try:
            with pytest.raises(UnavailableError, match="out of memory"):
                client.predict("toy", None, toy.draw(500_000))
            np.testing.assert_allclose(client.predict("toy", None, toy.draw(2)).outputs, toy(toy.draw(2)), atol=1e-4)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)

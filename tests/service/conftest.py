"""Every test here runs twice: against the protocol front, and against the ASGI front."""

import itertools
from contextlib import ExitStack, contextmanager

import pytest

from support.models import write_encoder, write_surrogate
from support.service import serve, wait_for

FRONTS = ("protocol", "asgi")
_serial = itertools.count()


@pytest.fixture(params=FRONTS)
def front(request):
    return request.param


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def toy(models):
    """The model `toy`, of 4 inputs and 3 outputs. `field`, `wide` and `coded` are installed beside it."""
    write_surrogate(models / "field", inputs=(2, 3), outputs=(2, 2))
    write_surrogate(models / "wide", inputs=2, outputs=2000, rows=32)
    write_encoder(models / "coded", channels=2, latents=4, names=["angle", "speed"])
    return write_surrogate(models / "toy")


@pytest.fixture(scope="session")
def both_fronts(tmp_path_factory, models, toy):
    @contextmanager
    def start(**settings):
        with ExitStack() as stack:
            services = {
                front: stack.enter_context(
                    serve(
                        tmp_path_factory.mktemp(front), wait=False, models=models, asgi_only=front == "asgi", **settings
                    )
                )
                for front in FRONTS
            }
            for front, service in services.items():
                wait_for(service.ready)
                assert f'"front":"{front}"' in service.log.read_text()
            yield services

    return start


@pytest.fixture(scope="session")
def services(both_fronts):
    with both_fronts(keep_versions=3) as running:
        yield running


@pytest.fixture
def service(services, front):
    return services[front]


@pytest.fixture(scope="session")
def guarded_services(both_fronts):
    limits = {"max_body_bytes": 2**21, "max_rows": 50, "max_trajectory_steps": 200, "max_channels": 4}
    limits |= {"max_values": 2**18, "max_answer_values": 2**19, "max_pending": 16, "max_fits": 2, "max_silence": 1}
    with both_fronts(api_key="write-secret", read_key="read-secret", **limits) as running:
        yield running


@pytest.fixture
def guarded(guarded_services, front):
    """A service with keys and low limits."""
    return guarded_services[front]


@pytest.fixture
def domain():
    return f"domain-{next(_serial)}"


@pytest.fixture
def cases(toy):
    """32 inputs, and their outputs in a domain where the response has changed."""
    inputs = toy.draw(32, seed=1)
    return inputs, 1.5 * toy(inputs) + [10, -20, 30]

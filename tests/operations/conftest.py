import pytest

from support.models import write_surrogate
from support.redis import redis_server


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="module")
def toy(folder):
    return write_surrogate(folder / "models" / "toy")


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def store_url(request, folder):
    if request.param == "sqlite":
        yield f"sqlite:///{folder}/store.db"
    else:
        with redis_server(folder) as server:
            yield server.url

import uuid
from contextlib import ExitStack, closing

import pytest

from calibrant_store import open_store
from support.redis import make_certificate, redis_cluster, redis_sentinel, redis_server, with_prefix

TOPOLOGIES = {"standalone": redis_server, "sentinel": redis_sentinel, "cluster": redis_cluster}
# Each product meets each topology, and each topology is tried with and without TLS.
SERVERS = [
    "redis-standalone",
    "redis-sentinel-tls",
    "redis-cluster",
    "valkey-standalone-tls",
    "valkey-sentinel",
    "valkey-cluster-tls",
]


@pytest.fixture(scope="module", params=["sqlite", *SERVERS])
def server_url(request, tmp_path_factory):
    if request.param == "sqlite":
        yield None
        return
    product, topology, *tls = request.param.split("-")
    folder = tmp_path_factory.mktemp(request.param)
    certificate = make_certificate(folder) if tls else None
    with TOPOLOGIES[topology](folder, f"{product}-server", certificate=certificate) as server:
        yield server.url


@pytest.fixture
def url(server_url, tmp_path):
    """An empty store on each backend in turn."""
    return with_prefix(server_url, uuid.uuid4().hex) if server_url else f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def opened():
    """`open_store`, closing what it opens after the test."""
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(closing(open_store(url, **options)))


@pytest.fixture
def store(url, opened):
    return opened(url, keep_versions=3)

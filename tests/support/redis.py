"""Real Redis and Valkey servers on loopback. A test that needs a program that is not on PATH is skipped."""

import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from support.service import free_port, wait_for

PASSWORD = "s3cr:t/p@ss#word"
QUOTED_PASSWORD = "s3cr%3At%2Fp%40ss%23word"
SERVICE = "calibrations"


class Server:
    """One durable server with a password. `settings` are lines of its configuration file, with _ for -."""

    def __init__(self, folder, program, *, certificate=None, sentinel_lines=(), **settings):
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not on PATH")
        self.port = free_port()
        self.folder = folder / f"{program}-{self.port}"
        self.folder.mkdir(parents=True)
        base = {"bind": "127.0.0.1", "port": self.port, "dir": self.folder, "requirepass": f'"{PASSWORD}"'}
        if not sentinel_lines:
            base |= {"save": '""', "appendonly": "yes", "appendfsync": "always", "masterauth": f'"{PASSWORD}"'}
            base |= {"repl_diskless_sync_delay": 0}
        if certificate:
            base |= {"port": 0, "tls_port": self.port, "tls_cluster": "yes", "tls_replication": "yes"}
            base |= {"tls_cert_file": certificate, "tls_key_file": certificate, "tls_ca_cert_file": certificate}
        lines = [f"{name.replace('_', '-')} {value}" for name, value in (base | settings).items()]
        configuration = self.folder / "server.conf"
        configuration.write_text("\n".join([*lines, *sentinel_lines, ""]))
        self.command = [program, configuration, *(["--sentinel"] if sentinel_lines else [])]
        tls = {"ssl": True, "ssl_ca_certs": certificate, "ssl_certfile": certificate} if certificate else {}
        self.client = redis.Redis("127.0.0.1", self.port, password=PASSWORD, retry=Retry(NoBackoff(), 0), **tls)
        self.url = _url("", [self], "/0", certificate)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        wait_for(self._answers, interval=0.01)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    @contextmanager
    def stalled(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(redis.ConnectionError):
            return self.client.ping()


@contextmanager
def redis_server(folder, program="redis-server", **settings):
    server = Server(folder, program, **settings)
    try:
        server.start()
        yield server
    finally:
        server.kill()


@contextmanager
def redis_sentinel(folder, program="redis-server", *, certificate=None, replicated=False):
    """A primary and its Sentinel. With `replicated`, also a replica that the Sentinel is ready to promote."""
    with ExitStack() as stack:

        def start(**settings):
            return stack.enter_context(redis_server(folder, program, certificate=certificate, **settings))

        primary, replica = start(), None
        if replicated:
            replica = start(replicaof=f"127.0.0.1 {primary.port}")
            wait_for(lambda: _is_copied(primary))
        sentinel = start(
            sentinel_lines=[
                f"sentinel monitor {SERVICE} 127.0.0.1 {primary.port} 1",
                f'sentinel auth-pass {SERVICE} "{PASSWORD}"',
                f"sentinel down-after-milliseconds {SERVICE} {1000 if replicated else 60_000}",
                f"sentinel failover-timeout {SERVICE} 3000",
            ]
        )
        if replicated:
            replicas = sentinel.client.sentinel_slaves
            wait_for(lambda: any(each["master-link-status"] == "ok" for each in replicas(SERVICE)))
        url = _url("+sentinel", [sentinel], f"/{SERVICE}", certificate, f"sentinel_password={QUOTED_PASSWORD}")
        yield SimpleNamespace(url=url, primary=primary, replica=replica, sentinel=sentinel)


@contextmanager
def redis_cluster(folder, program="redis-server", *, certificate=None, shards=3, replicated=False):
    """Primaries that share the slots equally. With `replicated`, a last node copies the first, which the URL names."""
    with ExitStack() as stack:
        buses = [free_port() for _ in range(shards + replicated)]
        settings = {"certificate": certificate, "cluster_enabled": "yes", "cluster_announce_ip": "127.0.0.1"}
        nodes = [stack.enter_context(redis_server(folder, program, cluster_port=bus, **settings)) for bus in buses]
        for index, node in enumerate(nodes):
            if index < shards:
                slots = (16384 * index // shards, 16384 * (index + 1) // shards - 1)
                node.client.execute_command("CLUSTER ADDSLOTSRANGE", *slots)
            for other, bus in zip(nodes[:index], buses, strict=False):
                node.client.execute_command("CLUSTER MEET", "127.0.0.1", other.port, bus)
        wait_for(lambda: all(map(cluster_is_up, nodes)))
        if replicated:
            first = nodes[0].client
            nodes[-1].client.execute_command("CLUSTER REPLICATE", first.execute_command("CLUSTER MYID"))
            wait_for(lambda: _is_copied(nodes[0]) and len(first.execute_command("CLUSTER SLOTS")[0]) > 3)
        yield SimpleNamespace(url=_url("+cluster", nodes[:1], "", certificate), nodes=nodes)


def _is_copied(primary):
    return primary.client.set("replicated", 1) and primary.client.wait(1, 100)


def cluster_is_up(node):
    return node.client.execute_command("CLUSTER INFO")["cluster_state"] == "ok"


def make_certificate(folder):
    """One file with a key and a self-signed certificate for 127.0.0.1, for servers and clients alike."""
    if shutil.which("openssl") is None:
        pytest.skip("openssl is not on PATH")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -days 2 -subj /CN=test"
    made = subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    path = folder / "certificate.pem"
    path.write_bytes(made.stdout)
    return str(path)


def with_prefix(url, prefix):
    """A store of its own on the same server."""
    return f"{url}{'&' if '?' in url else '?'}prefix={prefix}"


def _url(topology, servers, path, certificate, *options):
    if certificate:
        options = (*options, f"ssl_ca_certs={certificate}", f"ssl_certfile={certificate}")
    hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
    query = "?" + "&".join(options) if options else ""
    return f"{'rediss' if certificate else 'redis'}{topology}://:{QUOTED_PASSWORD}@{hosts}{path}{query}"

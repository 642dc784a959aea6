"""Redis with TLS, with a replica, and out of memory, all for real."""

import asyncio
from contextlib import ExitStack

import kombu
import pytest
import redis.asyncio
from celery import Celery
from redis import Redis

from apps.core import redis as our_redis
from apps.devtools.stack.ports import HOST, free_port
from apps.runs import pubsub
from apps.runs.dispatch import canvas, transport
from ctxmesh_project import environment
from tests.support.servers import Relay, certificate, redis_server
from tests.support.stage import Stage, fan, step
from tests.support.waiting import eventually

ITEMS = {"items": [1, 2, 3, 4]}
EVERY_STEP_A_MESSAGE = {"CTXMESH_TIME_SLICE_SECONDS": "0"}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """The port of a Redis whose certificate is for `localhost`, and that certificate."""
    port, directory = free_port(), tmp_path_factory.mktemp("tls")
    cert, key = certificate(directory, "localhost")
    files = ["--tls-cert-file", cert, "--tls-key-file", key]
    with redis_server(directory, "--port", 0, "--tls-port", port, "--tls-auth-clients", "no", *files):
        yield port, cert


def ours(url):
    our_redis.client.__wrapped__().ping()


def broker(url):
    with kombu.Connection(url, transport=transport.Transport) as connection:
        connection.channel()


def chords(url):
    canvas.ChordCounters(app=Celery(set_as_current=False), url=url).client.ping()


def subscriber(url):
    async def subscribe():
        async with redis.asyncio.Redis.from_url(url) as client, client.pubsub() as subscription:
            await subscription.subscribe(pubsub.CHANGES)

    asyncio.run(subscribe())


@pytest.mark.parametrize("client", [ours, broker, chords, subscriber])
def test_every_client_checks_the_certificate_and_the_host_name(client, tls, settings):
    def connect(url):
        settings.REDIS_URL = environment.redis_url(url)
        client(settings.REDIS_URL)

    port, cert = tls
    with pytest.raises(redis.ConnectionError, match=r"self.signed certificate"):
        connect(f"rediss://localhost:{port}/0")
    with pytest.raises(redis.ConnectionError, match="mismatch"):
        connect(f"rediss://{HOST}:{port}/0?ssl_ca_certs={cert}")
    connect(f"rediss://localhost:{port}/0?ssl_ca_certs={cert}")
    connect(f"rediss://{HOST}:{port}/0?ssl_cert_reqs=CERT_NONE")


def run_a_chord(stage, server):
    """It succeeds, and `server` has counted the members of its chord."""
    server.config_resetstat()
    assert stage.run([fan(parallelism=4), step("body")], ITEMS)["output"] == ITEMS["items"]
    eventually(lambda: "cmdstat_zcount" in server.info("commandstats"))


def has_both_subscribers(server):
    return all(count for _, count in server.pubsub_numsub(pubsub.CHANGES, pubsub.ABORTS))


def test_chords_and_notices_work_over_a_plain_rediss_url(tls, new_platform, agents, namespace):
    port, cert = tls
    url = f"rediss://localhost:{port}/0"
    platform = new_platform(env={"CTXMESH_REDIS_URL": url, "SSL_CERT_FILE": str(cert), **EVERY_STEP_A_MESSAGE})
    with Redis.from_url(url, ssl_ca_certs=cert) as server:
        run_a_chord(Stage(platform, agents, namespace), server)
        eventually(lambda: has_both_subscribers(server))


@pytest.fixture
def pair(tmp_path):
    """A primary, its replica, and the address that leads to the primary."""
    ports = free_port(), free_port()
    with ExitStack() as stack:
        stack.enter_context(redis_server(tmp_path, "--port", ports[0], "--repl-diskless-sync-delay", 0))
        stack.enter_context(redis_server(tmp_path, "--port", ports[1], "--replicaof", HOST, ports[0]))
        yield (
            *(stack.enter_context(Redis(HOST, port)) for port in ports),
            ports[1],
            stack.enter_context(Relay(ports[0])),
        )


def test_the_worker_outlives_a_redis_that_refuses_writes_and_health_says_so(pair, new_platform, agents, namespace):
    first, second, second_port, address = pair
    env = {"CTXMESH_REDIS_URL": f"redis://{HOST}:{address.port}/0", "CTXMESH_SWEEP_SECONDS": "0.5"}
    platform = new_platform(env=env | EVERY_STEP_A_MESSAGE)
    stage = Stage(platform, agents, namespace)

    def health():
        report = stage.api.get("/api/health").json()
        return report["status"], report["redis"]

    run_a_chord(stage, first)
    first.config_set("maxmemory", 1)
    first.client_kill_filter(_type="normal")  # so that the worker connects anew, and has commands refused
    eventually(lambda: "OutOfMemoryError" in platform.workers[0].output())
    assert health() == ("degraded", False)
    run = stage.start(ITEMS)
    first.config_set("maxmemory", 0)
    assert stage.rest(run)["output"] == ITEMS["items"]

    second.replicaof("NO", "ONE")
    first.replicaof(HOST, second_port)
    assert health() == ("degraded", False)
    run = stage.start(ITEMS)
    address.target = second_port
    assert stage.rest(run)["output"] == ITEMS["items"]
    first.replicaof(HOST, free_port())  # it no longer passes notices on
    eventually(lambda: health() == ("ok", True))
    run_a_chord(stage, second)
    eventually(lambda: has_both_subscribers(second))
    assert platform.workers[0].running


def test_a_worker_leaves_a_connection_to_redis_that_has_gone_silent(pair, new_platform, agents, namespace):
    first, _, _, address = pair
    platform = new_platform(env={"CTXMESH_REDIS_URL": f"redis://{HOST}:{address.port}/0"})

    def waiting_for_messages():
        return {each["id"] for each in first.client_list() if each["cmd"] == "brpop"}

    before = eventually(waiting_for_messages)
    with address.silence():
        pass
    eventually(lambda: waiting_for_messages() - before, timeout=20)  # by default, kombu waits for at least 25 s
    run_a_chord(Stage(platform, agents, namespace), first)

"""The mesh on a platform of its own, which is short of slots, loses its servers, or denies a network."""

import socket

import jwt
import pytest

from tests.support import manifests
from tests.support.mesh import refusal
from tests.support.waiting import eventually


def test_hops_need_no_slot_and_budgets_and_messages_survive_losing_redis_and_the_worker(new_platform, new_mesh):
    platform = new_platform(concurrency=1)
    mesh = new_mesh(platform, "a")
    mesh.registry(guards={"hopBudget": 2})
    mesh.agent("peer", maxConcurrency=1)
    mesh.forward("a", "peer")
    assert mesh.sdk.wait(mesh.sdk.start_agent("a", "go").id, 60).result() == [200, {"output": "go"}]

    run, call = mesh.open()
    eventually(lambda: mesh.sdk.run(run.id).status == "waiting")
    assert mesh.sdk.wait(mesh.sdk.start_agent("peer", "free").id, 60).result() == "free"  # a 202 holds no slot
    platform.workers[0].kill()
    assert mesh.hop(call, "peer").status_code == 200
    assert mesh.hop(call, "peer", "kept", mode="async").status_code == 202
    platform.redis.flushall()
    assert refusal(mesh.hop(call, "peer")) == (429, "budget_exceeded")

    worker = platform.start_worker()
    assert mesh.sdk.wait(mesh.events(run, "hop")[1]["deliveryRunId"], 60).result() == "kept"
    assert mesh.complete(call, {"output": "late"}).json()["status"] == "succeeded"
    worker.stop()
    assert "Unclosed" not in worker.output()


def test_denied_networks_tenant_quotas_and_a_rotated_key(new_platform, new_mesh):
    platform = new_platform(env={"CTXMESH_DENIED_NETWORKS": "127.0.0.2/32"})
    mesh = new_mesh(platform, "ab")
    new_key = platform.cli("keys", "rotate", "--after", "0").stdout.strip()
    _, call = mesh.open()

    with socket.create_server(("127.0.0.2", 0)) as denied:
        for host in ("127.0.0.2", "[::ffff:127.0.0.2]"):
            mesh.agent("inner", endpoint=f"http://{host}:{denied.getsockname()[1]}", timeoutSeconds=20)
            assert "denied network" in mesh.sdk.wait(mesh.sdk.start_agent("inner", 1).id, 60).error.message
            assert "denied network" in mesh.hop(call, "inner").json()["error"]["message"]
        denied.setblocking(False)
        with pytest.raises(BlockingIOError):
            denied.accept()

    quota = {"namespaces": [mesh.namespace], "quota": {"maxActiveRuns": 1}}
    platform.apply(manifests.manifest("Tenant", "small", None, quota))
    assert refusal(mesh.hop(call, "b", mode="async")) == (429, "tenant_quota_exceeded")

    def signed_by():
        mesh.hop(call, "b").raise_for_status()
        return jwt.get_unverified_header(mesh.calls("b")[-1].headers["X-A2A-Envelope"])["kid"]

    mesh.registry(guards={"hopBudget": 1000})
    eventually(lambda: signed_by() == new_key, interval=0.25)

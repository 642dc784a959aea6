"""What becomes of the API's open requests when it is told to stop."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.waiting import eventually


def test_a_stopping_api_finishes_a_relayed_hop_but_ends_streams_and_waits(new_platform, new_mesh):
    platform = new_platform()
    mesh, released = new_mesh(platform, ""), threading.Event()
    mesh.agent("b", lambda call: {"output": released.wait(60)})
    run, call = mesh.open()
    with (
        ThreadPoolExecutor() as pool,
        platform.api.stream("GET", f"/api/runs/{run.id}/events", headers={"Accept": "text/event-stream"}) as events,
        platform.api.stream("GET", f"/api/runs/{run.id}?wait=60") as waiting,
    ):
        hop = pool.submit(mesh.hop_directly, call, "b")
        eventually(lambda: mesh.calls("b"))
        platform.server.send_signal(signal.SIGTERM)
        for response in (events, waiting):
            with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
                response.read()
        assert not hop.done()
        released.set()
        assert hop.result().json()["body"] == {"output": True}

    assert platform.server.wait(30) == 0
    assert "Traceback" not in platform.server.output()

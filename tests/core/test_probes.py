import socket

import httpx
import pytest
from django.core.exceptions import ImproperlyConfigured

from apps.core import probes
from apps.devtools.stack.ports import HOST, free_port, is_free


def test_the_health_server_says_what_is_so_now_and_frees_its_port():
    port, states = free_port(), iter([True, False])
    with probes.serving(port, lambda: next(states)), httpx.Client(trust_env=False) as http:
        with socket.create_connection((HOST, port)):  # a client that says nothing holds up no other
            answers = [http.get(f"http://{HOST}:{port}/") for _ in range(2)]
        with pytest.raises(ImproperlyConfigured, match=f"--health-port {port}"), probes.serving(port, bool):
            pass
    assert [(each.status_code, each.json()) for each in answers] == [
        (200, {"healthy": True}),
        (503, {"healthy": False}),
    ]
    assert is_free(port)

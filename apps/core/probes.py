"""The health server of the processes that serve no API."""

import json
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from django.core.exceptions import ImproperlyConfigured


@contextmanager
def serving(port: int | None, is_healthy: Callable[[], bool]) -> Iterator[None]:
    """Answer every GET on `port` with 200 or 503 while the block runs. With no port, do nothing."""
    if port is None:
        yield
        return

    class Handler(BaseHTTPRequestHandler):
        timeout = 5  # a client that says nothing must not keep its thread

        def do_GET(self) -> None:
            healthy = is_healthy()
            body = json.dumps({"healthy": healthy}).encode()
            self.send_response_only(200 if healthy else 503)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_: object) -> None:
            """Keep probes out of the log."""

    with ThreadingHTTPServer(("", port), Handler, bind_and_activate=False) as server:
        server.socket.close()  # its own is for IPv4 alone, and probes come over IPv6 where pods have only that
        server.socket = _listen(port)
        threading.Thread(target=server.serve_forever, name="health", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _listen(port: int) -> socket.socket:
    has_ipv6 = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
    try:
        return socket.create_server(("", port), family=family, dualstack_ipv6=has_ipv6)
    except (OSError, OverflowError) as error:
        raise ImproperlyConfigured(f"Cannot listen on --health-port {port}: {error}") from None

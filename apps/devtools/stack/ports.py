"""Free ports on the loopback address."""

import secrets
import socket

HOST = "127.0.0.1"

# Below the range that outgoing connections take theirs from, so a port stays free while its server restarts.
_PRIVATE = range(11_000, 32_000)


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_port(preferred: int | None = None) -> int:
    port = preferred or secrets.choice(_PRIVATE)
    while not is_free(port):
        port = secrets.choice(_PRIVATE)
    return port

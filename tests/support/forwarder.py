"""A company's HTTP proxy. It wants a password, and to it every name is the loopback address."""

import select
import socket
import threading
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, urlsplit

from apps.devtools.stack.ports import HOST

PASSWORD = "hunter2/@é"


def credentials(password):
    return b64encode(f"ann:{password}".encode()).decode()


class Forwarder(ThreadingHTTPServer):
    """`asked` holds the method and the target of each request that it let through."""

    block_on_close = False

    def __init__(self, host=HOST):
        super().__init__((host, 0), _Handler)
        self.asked = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def url(self, password=PASSWORD):
        return f"http://ann:{quote(password, safe='')}@{self.server_address[0]}:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    rbufsize = 0  # what follows the headers stays in the socket

    def forward(self):
        if self.headers["Proxy-Authorization"] != f"Basic {credentials(PASSWORD)}":
            self.send_error(407)
            return
        self.server.asked.append((self.command, self.path))
        target = urlsplit(f"//{self.path}" if self.command == "CONNECT" else self.path)
        with suppress(OSError), socket.create_connection((HOST, target.port)) as far:
            if self.command == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                del self.headers["Proxy-Authorization"], self.headers["Connection"]
                lines = [f"{self.command} {target.path or '/'} HTTP/1.1", *map(": ".join, self.headers.items())]
                far.sendall("\r\n".join([*lines, "Connection: close", "", ""]).encode())
            other = {far: self.connection, self.connection: far}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)

    do_CONNECT = do_DELETE = do_GET = do_POST = forward

    def log_message(self, *_):
        pass

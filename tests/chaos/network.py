"""Loopback links that can go silent. They run in a process of their own, so that a busy campaign does not slow them."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import uvloop

HOST = "127.0.0.1"
KEEPALIVE_SECONDS = 25
"""A server's keepalives tell it after this long that a client has gone. The forwarder's kernel would answer them."""


class Network:
    """Each link leads to one port, and has tags by which it is chosen."""

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([sys.executable, "-P", __file__], start_new_session=True, **pipes)
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def link(self, port, *tags):
        """Return the port of a new link."""
        return self._ask("link", port, tags)

    def url(self, url, *tags):
        """Return the same URL, by a new link."""
        port = urlsplit(url).port
        return url.replace(f"{HOST}:{port}", f"{HOST}:{self.link(port, *tags)}")

    @contextmanager
    def silenced(self, tag):
        """The links' connections, and those made during the block, stay open and never carry anything again."""
        self._ask("silence", tag)
        yield
        self._ask("restore", tag)

    @contextmanager
    def closed(self, tag):
        """The links' connections are broken, and new ones are refused during the block."""
        self._ask("close", tag)
        yield
        self._ask("restore", tag)

    def reset(self, tag):
        """Break the connections that have gone silent, as a host does that is back and gets a keepalive."""
        self._ask("reset", tag)

    def _ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


class _Link:
    def __init__(self, target, tags):
        self.target, self.tags, self.port = target, tags, 0
        self.is_silent, self.clients = False, set()
        self._server = None

    async def silence(self):
        self.is_silent = True
        for client in self.clients:
            client.cut()

    async def reset(self):
        for client in [each for each in self.clients if each.is_cut]:
            client.transport.abort()

    async def close(self):
        self._server.close()
        self._server = None
        for client in list(self.clients):
            client.transport.abort()

    async def restore(self):
        self.is_silent = False
        if not self._server:
            self._server = await asyncio.get_running_loop().create_server(lambda: _Client(self), sock=self._listener())

    def _listener(self):
        """One more socket keeps the port while the link is closed, or some connection might take it for its own."""
        if not self.port:
            self._keeper = socket.socket()
            self._keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._keeper.bind((HOST, 0))
            self.port = self._keeper.getsockname()[1]
        return socket.create_server((HOST, self.port), backlog=2048)


class _End(asyncio.Protocol):
    is_cut = False

    def __init__(self, other=None):
        self.other = other

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if not (self.is_cut or self.other.transport.is_closing()):
            self.other.transport.write(data)

    def connection_lost(self, _):
        if self.other and not self.is_cut:
            self.other.transport.close()


class _Client(_End):
    def __init__(self, link):
        super().__init__()
        self._link, self._early = link, b""

    def connection_made(self, transport):
        self.transport, self.is_cut = transport, self._link.is_silent
        self._link.clients.add(self)
        if not self.is_cut:
            self._dialling = asyncio.create_task(self._dial())

    def data_received(self, data):
        if self.other:
            super().data_received(data)
        else:
            self._early += data

    def connection_lost(self, error):
        self._link.clients.discard(self)
        super().connection_lost(error)

    def cut(self):
        self.is_cut = True
        if self.other:
            self.other.is_cut = True
            asyncio.get_running_loop().call_later(KEEPALIVE_SECONDS, self.other.transport.abort)

    async def _dial(self):
        with suppress(OSError):
            _, server = await asyncio.get_running_loop().create_connection(lambda: _End(self), HOST, self._link.target)
            if self.is_cut or self.transport.is_closing():
                server.is_cut = True
                server.transport.abort()
            else:
                self.other = server
                self.data_received(self._early)
        if not (self.other or self.is_cut):
            self.transport.abort()


async def _serve():
    links = []
    while request := await asyncio.to_thread(sys.stdin.readline):
        match json.loads(request):
            case "link", port, tags:
                links.append(link := _Link(port, tags))
                await link.restore()
                print(link.port, flush=True)
            case action, tag:
                chosen = [await getattr(link, action)() for link in links if tag in link.tags]
                print(len(chosen), flush=True)


if __name__ == "__main__":
    uvloop.run(_serve())

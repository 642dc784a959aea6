"""The agent that every system calls. It has a process of its own, so that it shares an interpreter with none."""

import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import aiohttp

from apps.devtools.stack.ports import free_port, is_free
from apps.devtools.stack.processes import Process


@dataclass
class Agent:
    url: str

    def add(self, _name, _handler=None):
        """Return the endpoint, as a `Stage` expects of its agents."""
        return self.url

    @asynccontextmanager
    async def caller(self):
        """Yield the function that a peer runs as a node."""
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as http:

            async def call(input):
                reply = await http.post(f"{self.url}/invoke", json={"input": input})
                return (await reply.json())["output"]

            yield call


@contextmanager
def served(directory):
    port = free_port()
    process = Process("The agent", [sys.executable, "-m", "benchmarks.peers.echo", str(port)], directory / "agent.log")
    try:
        process.wait_until(lambda: not is_free(port))
        yield Agent(f"http://127.0.0.1:{port}")
    finally:
        process.kill()

"""What a synchronous hop adds to a direct call, and the memory of a launcher.

The same client calls the same scripted agent in turn directly and through two launchers and the API, on a
durable PostgreSQL. Run it with `python -m benchmarks.hops [CALLS]`.
"""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

import httpx
import psutil
from aiohttp import web

from ctxmesh.client import Client
from ctxmesh.limits import MIB
from tests.support.agents import Agents, Call
from tests.support.manifests import agent, registry
from tests.support.mesh import HTTP, Launcher
from tests.support.platform import standalone
from tests.support.waiting import eventually

WARM_UP = 50
PAYLOAD = {"text": "x" * 1000}


async def echo(call: Call) -> object:
    return {"output": call.input}


def main(calls: int = 1000) -> None:
    with standalone() as platform, Agents() as agents, ExitStack() as stack:
        endpoints = {
            "caller": agents.add("caller", lambda call: web.Response(status=202)),
            "callee": agents.add("callee", echo),
        }
        launchers = {}
        for name, endpoint in endpoints.items():
            launchers[name] = Launcher.start(f"default/{name}", endpoint, platform.url, platform.directory)
            stack.callback(launchers[name].process.kill)
        client = stack.enter_context(Client(platform.url, platform.env["CTXMESH_TOKEN"]))
        members = [agent(name, each.wait().url, timeoutSeconds=3600) for name, each in launchers.items()]
        client.apply([registry(guards={"hopBudget": WARM_UP + calls}), *members])
        client.start_agent("caller", {})
        [open_call] = eventually(lambda: agents.calls("caller"))

        direct, hop = [], []
        for _ in range(WARM_UP + calls):
            direct.append(_milliseconds(lambda: HTTP.post(f"{endpoints['callee']}/invoke", json={"input": PAYLOAD})))
            hop.append(_milliseconds(lambda: launchers["caller"].hop(open_call, "callee", PAYLOAD)))
        memory = max(psutil.Process(each.process.pid).memory_info().rss for each in launchers.values())

    medians = []
    for label, times in (("direct call", direct[WARM_UP:]), ("hop", hop[WARM_UP:])):
        medians.append(statistics.median(times))
        print(f"{label}: median {medians[-1]:.2f} ms, p99 {statistics.quantiles(times, n=100)[-1]:.2f} ms")
    print(f"a hop adds {medians[1] - medians[0]:.2f} ms at the median, over {calls:,} calls of 1 KB")
    print(f"launcher: {memory / MIB:.0f} MiB resident")


def _milliseconds(request: Callable[[], httpx.Response]) -> float:
    started = time.perf_counter()
    response = request()
    elapsed = time.perf_counter() - started
    assert response.json() == {"output": PAYLOAD}, response.text
    return 1000 * elapsed


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Whether a long history, many waiting runs, many readers or a long life slow the platform down.

The stored runs are copies of two real ones, with their streams and events: a finished chain, and a workflow that waits
for an approval.
"""

import asyncio
import resource
import statistics
import time

from benchmarks.history import copy_tree
from benchmarks.workloads import MANY_CHAINS, NO_RATE_LIMIT, Workload, cpu_seconds, megabytes, session
from tests.support.agents import Agents
from tests.support.platform import standalone
from tests.support.stage import Stage, step

IDLE_SECONDS = 30


def idle_percent(platform):
    time.sleep(5)
    before = cpu_seconds(platform)
    time.sleep(IDLE_SECONDS)
    return {part: 100 * (now - before[part]) / IDLE_SECONDS for part, now in cpu_seconds(platform).items()}


def compare_with_empty(empty, full, finished, waiting):
    chain = full.run([step("a", next="b"), step("b", next="c"), step("c", next="d"), step("d")])
    copy_tree(full.platform, chain["id"], finished // 5)
    copy_tree(full.platform, full.run([step("a", approval=True)])["id"], waiting)
    full.platform.sql("CHECKPOINT")
    pairs = [(MANY_CHAINS.time(empty), MANY_CHAINS.time(full)) for _ in range(6)][1:]
    ratio = statistics.median(with_history / without for without, with_history in pairs)
    print(f"With {finished:,} finished and {waiting:,} waiting runs, 200 chains take {ratio:.2f} times as long")


async def hold_streams(stage, runs, readers):
    async def read(api, run):
        async with api.get(f"/api/runs/{run['id']}/events", headers={"Accept": "text/event-stream"}) as response:
            await response.content.readuntil(b"requires_action")
            connected.append(run)
            return b"cancelled" in await response.content.read()

    connected = []
    async with session(stage.platform) as api:
        reading = asyncio.gather(*(read(api, runs[index % len(runs)]) for index in range(readers)))
        while len(connected) < readers and not reading.done():
            await asyncio.sleep(0.1)
        memory, began = megabytes(stage.platform.server), time.perf_counter()
        await asyncio.gather(*(api.post(f"/api/runs/{run['id']}/cancel") for run in runs))
        told = sum(await reading)
    print(f"{readers:,} event streams: the API takes {memory:.0f} MB", end="; ")
    print(f"{len(runs)} runs were cancelled and {told:,} readers told in {time.perf_counter() - began:.1f} s")


def memory_over_time(stage, nodes):
    sizes = []
    for _ in range(10):
        for _ in range(nodes // 20_000):
            MANY_CHAINS.time(stage), Workload(1, items=1000).time(stage)
        sizes.append(f"{megabytes(stage.platform.workers[0]):.0f}")
    print(f"A worker's MB after each tenth of {nodes:,} nodes: {' '.join(sizes)}")


def main(finished: int = 1_000_000, waiting: int = 100_000, readers: int = 2000, nodes: int = 100_000) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with standalone(env=NO_RATE_LIMIT) as platform, Agents() as agents:
        stage = Stage(platform, agents, "bench")
        with standalone(env=NO_RATE_LIMIT) as other:
            compare_with_empty(Stage(other, agents, "bench"), stage, finished, waiting)
        idle = idle_percent(platform)
        parts = ", ".join(f"{part} {percent:.1f}" for part, percent in idle.items())
        print(f"Idle: {sum(idle.values()):.1f}% of a core ({parts})", flush=True)
        stage.workflow([step("a", approval=True)])
        asyncio.run(hold_streams(stage, [stage.start() for _ in range(200)], readers))
        memory_over_time(stage, nodes)

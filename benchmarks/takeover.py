"""What a worker's calls in flight cost in memory, and how soon another has taken them over after its death."""

import asyncio
import time

from benchmarks.workloads import NO_RATE_LIMIT, megabytes, session
from tests.support.agents import Agents, hang
from tests.support.platform import standalone
from tests.support.stage import Stage
from tests.support.waiting import eventually

CALLS = 5000


async def start_all(stage):
    async def start_some(api):
        for _ in range(CALLS // 20):
            await (await api.post("/api/runs", json={"namespace": stage.namespace, "agent": "slow"})).read()

    async with session(stage.platform) as api:
        await asyncio.gather(*(start_some(api) for _ in range(20)))


def main() -> None:
    with standalone(concurrency=CALLS, env=NO_RATE_LIMIT) as platform, Agents() as agents:
        stage, [worker] = Stage(platform, agents, "bench"), platform.workers
        stage.agent("slow", hang)
        idle = megabytes(worker)
        asyncio.run(start_all(stage))
        eventually(lambda: len(stage.calls("slow")) >= CALLS, timeout=60)
        print(f"A worker takes {idle:.0f} MB when idle, and {megabytes(worker):.0f} MB with {CALLS:,} calls in flight")
        platform.start_worker(CALLS)
        time.sleep(3)  # a worker takes nothing over in its first heartbeats
        worker.kill()
        killed = time.monotonic()
        eventually(lambda: len(stage.calls("slow")) >= 2 * CALLS, timeout=60)
        first, last = (stage.calls("slow")[index].at - killed for index in (CALLS, -1))
        print(f"After kill -9, another worker made the first of them in {first:.1f} s, and the last in {last:.1f} s")

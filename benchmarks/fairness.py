"""How much one namespace's backlog of 10,000 runs delays another namespace's new run.

One worker with default settings has the backlog's agent first hang, which fills every slot, then answer 503, and then
work through the backlog at full speed. Each figure is from the request that starts a three-step run to its end.
"""

import asyncio
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from tests.support.agents import Agents
from tests.support.platform import standalone
from tests.support.stage import Stage, step

PROBES = 10


class Flooded:
    mode = "hangs"

    async def invoke(self, call):
        while self.mode == "hangs":
            await asyncio.sleep(0.5)
        return web.Response(status=503) if self.mode == "answers 503" else {"output": None}


def probe(stage):
    began = time.perf_counter()
    assert stage.rest(stage.start())["status"] == "succeeded"
    return time.perf_counter() - began


def main(backlog: int = 10_000) -> None:
    with Agents() as agents, standalone(env={"CTXMESH_RATE_LIMIT": "0"}) as platform:
        calm, flood, flooded = Stage(platform, agents, "calm"), Stage(platform, agents, "flood"), Flooded()
        calm.workflow([step("a", next="b"), step("b", next="c"), step("c")])
        flood.agent("flooded", flooded.invoke, timeoutSeconds=3600)
        probe(calm)

        def report(situation):
            seconds = [probe(calm) for _ in range(PROBES)]
            [(left,)] = platform.sql("SELECT count(*) FROM runs_run WHERE finished_at IS NULL")
            median, slowest = statistics.median(seconds), max(seconds)
            print(f"{situation:<34} median {median:.3f} s, slowest {slowest:.3f} s, backlog afterwards {left:,}")

        report("no backlog")
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda _: flood.start_agent("flooded"), range(backlog)))
        for flooded.mode in ("hangs", "answers 503", "answers at once"):
            time.sleep(1)  # for the calls in flight to notice
            report(f"the backlog's agent {flooded.mode}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

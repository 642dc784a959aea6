"""Load for the engine, through the REST API. Each node is one HTTP call to a scripted agent."""

import asyncio
import time
from dataclasses import dataclass

import aiohttp
import psutil

from tests.support.manifests import manifest
from tests.support.stage import fan, step

LANES = 50
BUDGET = {"maxFanOut": LANES, "maxTotalSpawns": 100_000}


async def sleepy_echo(call):
    await asyncio.sleep(call.input["seconds"])
    return {"output": call.input}


@dataclass(frozen=True)
class Workload:
    runs: int
    steps: int = 1
    items: int = 0
    seconds: float = 0
    is_limited: bool = False
    """Under a tenant's quota and a `maxConcurrency`, neither of which it reaches."""

    @property
    def nodes(self):
        return self.runs * (self.items or self.steps)

    @property
    def payload(self):
        return {"seconds": self.seconds}

    def time(self, stage):
        """Seconds from the first request until the last run has given the right output."""
        stage.agent("node", sleepy_echo, maxConcurrency=1000 if self.is_limited else 0)
        quota = {"maxActiveRuns": 5000} if self.is_limited else {}
        stage.apply(manifest("Tenant", stage.namespace, None, {"namespaces": [stage.namespace], "quota": quota}))
        payload = self.payload
        if self.items:
            stage.workflow([fan(parallelism=LANES), step("body", "node")], budget=BUDGET)
            input, output = {"items": [payload] * self.items}, [payload] * self.items
        else:
            stage.workflow([self._link(index) for index in range(self.steps)], budget=BUDGET)
            input = output = payload
        began = time.perf_counter()
        outputs = asyncio.run(self._run_all(stage, input))
        took = time.perf_counter() - began
        assert outputs == [output] * self.runs
        return took

    def _link(self, index):
        source = f"steps.s{index - 1}.output" if index else "input"
        following = f"s{index + 1}" if index + 1 < self.steps else ""
        return step(f"s{index}", "node", input={"seconds": f"{source}.seconds"}, next=following)

    async def _run_all(self, stage, input):
        async def one(api):
            response = await api.post("/api/workflows/flow/runs", json={"namespace": stage.namespace, "input": input})
            run = await response.json()
            while not run["finishedAt"]:
                run = await (await api.get(f"/api/runs/{run['id']}?wait=60")).json()
            return run["output"]

        async with session(stage.platform) as api:
            return await asyncio.gather(*(one(api) for _ in range(self.runs)))


MANY_CHAINS = Workload(200, steps=5)
COMPARED = {
    "one chain of 20": Workload(1, steps=20),
    "200 chains of 5": MANY_CHAINS,
    "a map of 500": Workload(1, items=500),
    "500 chains of 3, 1 s a call": Workload(500, steps=3, seconds=1),
}
NO_RATE_LIMIT = {"CTXMESH_RATE_LIMIT": "0"}


def session(platform):
    return aiohttp.ClientSession(
        platform.url,
        headers={"Authorization": platform.api.headers["Authorization"]},
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    )


def cpu_seconds(platform):
    """Of each part of the platform so far."""
    [(backend,)] = platform.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    postgres = psutil.Process(backend).parent()
    parts = {
        "workers": [psutil.Process(each.pid) for each in platform.workers],
        "API": [psutil.Process(platform.server.pid)],
        "PostgreSQL": [postgres, *postgres.children()],
        "Redis": [psutil.Process(platform.redis.info()["process_id"])],
    }
    return {name: sum(map(_cpu, processes)) for name, processes in parts.items()}


def megabytes(process):
    return psutil.Process(process.pid).memory_info().rss / 1e6


def _cpu(process):
    try:
        return sum(process.cpu_times()[:4])
    except psutil.NoSuchProcess:
        return 0

"""One campaign: users at work while the faults come, and then the check."""

import asyncio
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

from apps.devtools.stack.asgi import served
from tests.chaos import checker, clerk, users
from tests.chaos.cast import Cast
from tests.chaos.cluster import Cluster
from tests.chaos.evidence import Evidence
from tests.chaos.line import Line
from tests.chaos.world import World
from tests.support.agents import Agents


@dataclass(frozen=True)
class Report:
    evidence: Evidence
    faults: Counter
    violations: list
    seconds: float


def run(directory, seed, runs, faults, *, workers=3, at_once=40, fenced=True, say=print):
    world, began = World(seed), time.monotonic()
    orders = users.orders(seed, runs, world)
    with Agents() as agents, ExitStack() as servers, Cluster(directory, workers, fenced) as cluster:
        cast = Cast(agents, cluster.url)
        office = clerk.Clerk(cast.ledger)
        hosted = office.manifests(servers.enter_context(served(office)))
        for namespace in users.NAMESPACES:
            scripted = world.manifests(cast.endpoint, namespace == "capped")
            others = [each for each in scripted if each["metadata"]["name"] != clerk.NAME]
            for stored in cluster.apply(*others, *hosted, namespace=namespace):
                assert all(each["status"] == "True" for each in stored["status"]["conditions"]), stored["status"]
        seen = asyncio.run(_wage(cluster, cast, orders, faults, at_once, say))
        cast.dismiss()
        happened = cluster.happened
    evidence = Evidence(world, users.with_sequels(orders), seen, cast.ledger, office.filings)
    crashes = [checker.Violation("no_process_ended_by_itself", None, each) for each in cluster.surprises]
    return Report(evidence, happened, checker.violations(evidence) + crashes, time.monotonic() - began)


async def _wage(cluster, cast, orders, faults, at_once, say):
    """Each fault has its share of the orders, which start just before it. The next share starts while it lasts."""
    shares, seats = max(1, len(faults)), asyncio.Semaphore(at_once)
    supervisor = asyncio.create_task(cluster.supervise(cast))
    async with Line(cluster.url, cluster.env["CTXMESH_TOKEN"]) as line:
        async with asyncio.TaskGroup() as group:
            inflicting = group.create_task(asyncio.sleep(0))
            for index in range(shares):
                for order in orders[len(orders) * index // shares : len(orders) * (index + 1) // shares]:
                    await seats.acquire()
                    group.create_task(users.carry_out(line, order)).add_done_callback(lambda _: seats.release())
                await inflicting
                if faults:
                    say(f"{index + 1}/{shares} {faults[index]}")
                    inflicting = group.create_task(cluster.inflict(faults[index]))
        runs = await line.list("/api/runs")
        for run in runs:
            if run["agent"] == clerk.NAME:
                run["turns"] = await line.list(f"/api/runs/{run['id']}/turns")
    supervisor.cancel()
    return runs

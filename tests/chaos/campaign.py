"""A campaign: users at work while the faults come, and then the check."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from apps.devtools.stack.asgi import served
from tests.chaos import checker, clerk, edges, hooks, mesh, remote, users
from tests.chaos.cast import Cast
from tests.chaos.cluster import Cluster
from tests.chaos.edges import Edges
from tests.chaos.evidence import Evidence
from tests.chaos.faults import DATABASE_LOSSES
from tests.chaos.gateway import Gateway
from tests.chaos.line import Line, Unexpected
from tests.chaos.network import Network
from tests.chaos.world import World
from tests.support.agents import Agents
from tests.support.servers import Pair

RUNS_PER_ERRAND = 12
ORDERS_PER_A2A_CLIENT = 4
MAX_LULL_SECONDS = 5


@dataclass(frozen=True)
class Report:
    evidence: Evidence
    edges: Edges
    faults: Counter
    violations: list


class Campaign:
    """A platform and all that it talks to, which run while this is open as a context manager."""

    def __init__(self, directory, seed, workers=3, at_once=40, say=print):
        self._directory, self._seed, self._workers, self._at_once, self._say = directory, seed, workers, at_once, say
        self._world, self._numbers_used = World(seed), 0

    def __enter__(self):
        with ExitStack() as stack:
            self._set_up(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _set_up(self, stack):
        network, agents = stack.enter_context(Network()), stack.enter_context(Agents())
        pair = stack.enter_context(Pair(self._directory, durable=True))
        self.cluster = cluster = stack.enter_context(Cluster(self._directory, pair, network, self._workers))
        agents_url = network.url(agents.url, "agents")
        self._mesh = mesh.Mesh(agents, agents_url, cluster, stack)
        self._receiver = hooks.Receiver(agents, agents_url, cluster.secrets_dir)
        self._cast = cast = Cast(agents, cluster.url)
        stack.callback(cast.dismiss)
        self._clerk, self._remote = clerk.Clerk(cast.ledger), remote.Remote(cast)
        cluster.on_agents_restart.append(self._clerk.forget_sessions)
        clerk_url, remote_url = (
            network.url(stack.enter_context(served(app)), "agents") for app in (self._clerk, self._remote)
        )

        def endpoint(agent):
            return cast.endpoint(agent).replace(agents.url, agents_url)

        for namespace in users.NAMESPACES:
            scripted = self._world.manifests(endpoint, namespace == "capped")
            remotes = remote.deployments(remote_url) if namespace == remote.NAMESPACE else []
            self._apply(namespace, *scripted, *self._clerk.manifests(clerk_url), *remotes)
        self._apply(mesh.NAMESPACE, *self._mesh.manifests())

    def _apply(self, namespace, *manifests):
        """Of two with one name, the later counts."""
        named = {(each["kind"], each["metadata"]["name"]): each for each in manifests}
        if namespace in hooks.NAMESPACES:
            named["AgentRegistry", "main"]["spec"]["webhooks"] = [self._receiver.webhook]
        for stored in self.cluster.apply(*named.values(), namespace=namespace):
            assert all(each["status"] == "True" for each in stored["status"]["conditions"]), stored["status"]

    def wage(self, runs, faults):
        """Start so many runs under these faults, and return the report. It can be done again, with other orders."""
        first, count = self._numbers_used, runs // RUNS_PER_ERRAND
        orders = users.orders(f"{self._seed} {first}", runs - count, self._world)
        errands = mesh.errands(self._seed, range(first, first + count))
        for order in orders:
            order.number += first
        self._numbers_used += runs
        self._remote.tasks, self._receiver.requests = {}, defaultdict(list)
        evidence, at_edges = asyncio.run(self._wage(orders, errands, faults))
        crashes = [checker.Violation("no_process_ended_by_itself", None, each) for each in self.cluster.surprises]
        found = checker.violations(evidence) + edges.violations(at_edges) + crashes
        return Report(evidence, at_edges, self.cluster.happened, found)

    async def _wage(self, orders, errands, faults):
        access, began = (self.cluster.url, self.cluster.env["CTXMESH_TOKEN"]), datetime.now(UTC).isoformat()
        supervisor = asyncio.create_task(self.cluster.supervise(self._cast))
        async with Line(*access) as line, Gateway(*access) as gateway:
            exposed = await self._work(line, gateway, orders, errands, faults)
            self._say("checking")
            with suppress(TimeoutError):  # the checks then say what is missing
                async with asyncio.timeout(users.PATIENCE_SECONDS):
                    await asyncio.gather(*gateway.waits)
                    while await line.list("/api/runs", namespace=mesh.NAMESPACE, finished="false"):
                        await asyncio.sleep(0.2)
            runs, orders = await line.list("/api/runs", createdAfter=began), users.with_sequels(orders)
            for run in runs:
                if run["agent"] == clerk.NAME:
                    run["turns"] = await line.list(f"/api/runs/{run['id']}/turns")
            at_edges = Edges(
                runs={run["id"]: run for run in runs},
                events=_by_run(event for each in (*orders, *errands) for event in each.events),
                stored_events=await _stored_events(line, [each for each in orders if each.number in exposed]),
                remote_tasks=self._remote.tasks,
                served_tasks=gateway.answers,
                errands=errands,
                arrivals=self._mesh.arrivals,
                dead_letters=[each for each in await line.list(mesh.DEAD_LETTERS) if each["createdAt"] > began],
                webhooks=self._receiver.requests,
            )
            gives_up = time.monotonic() + users.PATIENCE_SECONDS
            while edges.violations(at_edges, edges.EVENTUAL) and time.monotonic() < gives_up:
                await asyncio.sleep(0.5)
        supervisor.cancel()
        # A late repeat may yet come, on another thread.
        at_edges.remote_tasks, at_edges.webhooks = dict(at_edges.remote_tasks), dict(at_edges.webhooks)
        ordered = [run for run in runs if run["namespace"] != mesh.NAMESPACE]
        evidence = Evidence(self._world, orders, ordered, self._cast.ledger, self._clerk.filings)
        evidence.remote_runs = {task.run_id for task in at_edges.remote_tasks.values()}
        evidence.lost_sessions = self._clerk.lost_sessions
        return evidence, at_edges

    async def _work(self, line, gateway, orders, errands, faults):
        """Each fault has its share of the work. Half starts while the one before it lasts, and half just before it.

        Return the numbers of the orders that were under way when PostgreSQL was lost.
        """
        shares, seats = max(1, len(faults)), asyncio.Semaphore(self._at_once)
        under_way, exposed = set(), set()

        async def carry_out(job):
            if isinstance(job, mesh.Errand):
                await mesh.carry_out(line, job)
            else:
                under_way.add(job.number)
                await users.carry_out(line if job.number % ORDERS_PER_A2A_CLIENT else gateway, job)
                under_way.remove(job.number)
            seats.release()

        async with asyncio.TaskGroup() as group:
            inflicting = group.create_task(asyncio.sleep(0))
            for index in range(shares):
                jobs = [*_share(orders, index, shares), *_share(errands, index, shares)]
                for job in jobs[0::2]:
                    await seats.acquire()
                    group.create_task(carry_out(job))
                await inflicting
                for job in jobs[1::2]:
                    await seats.acquire()
                    group.create_task(carry_out(job))
                if faults:
                    await self._until_agents_are_called()
                    self._say(f"{index + 1}/{shares} {faults[index]}")
                    exposed |= under_way if faults[index].kind in DATABASE_LOSSES else set()
                    inflicting = group.create_task(self.cluster.inflict(faults[index]))
        return exposed

    async def _until_agents_are_called(self):
        """A fault would find nothing to break while the platform is still down from the last one."""
        enough, gives_up = len(self._cast.ledger) + 3, time.monotonic() + MAX_LULL_SECONDS
        while len(self._cast.ledger) < enough and time.monotonic() < gives_up:
            await asyncio.sleep(0.01)


def _share(jobs, index, shares):
    return jobs[len(jobs) * index // shares : len(jobs) * (index + 1) // shares]


def _by_run(events):
    grouped = defaultdict(list)
    for event in events:
        grouped[event["runId"]].append(event)
    return dict(grouped)


async def _stored_events(line, orders):
    """Return the events of the orders' runs as they are on record now. A run that is gone has none."""
    events = []
    for run_id in (run_id for order in orders for run_id in order.accepted):
        with suppress(Unexpected):
            events += await line.list(f"/api/runs/{run_id}/events")
    return _by_run(events)

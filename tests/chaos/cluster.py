"""A platform to break: the API and the workers under the saboteur, with a network between them and their servers."""

import asyncio
import signal
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import psutil

from apps.devtools.stack import services
from tests.chaos.faults import MISHAPS
from tests.support.forking import ForkedProcess
from tests.support.platform import Platform

LEASE_SECONDS = 2
SETTINGS = {
    "CTXMESH_LEASE_SECONDS": str(LEASE_SECONDS),
    "CTXMESH_GRACE_SECONDS": "0.1",
    "CTXMESH_RATE_LIMIT": "0",
    "CTXMESH_REDELIVERY_SECONDS": "0.1",
}
SLOTS = 24
OUTAGE_SECONDS = 1
SILENCE_SECONDS = 3
"""It is longer than the lease, and than a process waits for PostgreSQL."""
MAX_FREEZE = 3 * LEASE_SECONDS


class Cluster(Platform):
    """`pair` is its PostgreSQL. Links to agents are to have the tag `agents`."""

    def __init__(self, directory, pair, network, workers):
        super().__init__(pair, directory, workers, SLOTS, SETTINGS)
        self._network = network
        self.env |= self._links("API")
        self._worker_links = [self._links(f"worker {index}") for index in range(workers)]
        self.on_agents_restart = []
        self._outages, self._trap_numbers = Counter(), count()
        self._frozen_since = {}
        self._doomed = set()
        self.surprises = []
        """Processes that ended although no fault told them to."""
        for name in ("armed", "sprung", "mishaps"):
            (directory / name).mkdir()

    def _links(self, process):
        """Return the settings by which one process reaches the servers. The database's is as the manual has it."""
        url = self.database_url.partition("?")[0]
        for port in (self._postgres.primary.port, self._postgres.standby.port):
            link = self._network.link(port, "postgres", f"postgres {port}", process)
            url = url.replace(f":{port}", f":{link}")
        return {"CTXMESH_DATABASE_URL": url, "CTXMESH_REDIS_URL": self._network.url(self._redis.url, "redis", process)}

    def _drop_database(self):
        """It is kept, for whoever looks into a violation."""

    def break_fencing(self):
        (self.directory / "unfenced").touch()

    def start_server(self, wait=True):
        self.server = self._sabotaged("The API", "serve.log", ["serve", "--port", str(self._port)])
        if wait:
            services.wait_for_api(self.server, self.url)

    def start_worker(self, concurrency=SLOTS, wait=False):
        self.workers.append(self._worker(len(self.workers)))
        return self.workers[-1]

    def _worker(self, index):
        """Every other worker has no time slice, so that each of its steps goes through the broker."""
        arguments = ["worker", "--concurrency", str(SLOTS)]
        settings = {**self._worker_links[index], "CTXMESH_TIME_SLICE_SECONDS": str(index % 2)}
        return self._sabotaged("A worker", f"worker-{index}.log", arguments, **settings)

    def _sabotaged(self, name, log, arguments, **settings):
        arguments, env = [str(self.directory), *arguments], self.env | settings
        return self._own(ForkedProcess(name, arguments, self.directory / log, env, "tests.chaos.saboteur"))

    @property
    def happened(self):
        """A trap counts once it has sprung, and a mishap if it met a message or a commit."""
        return self._outages + Counter(trap.stem for trap in (self.directory / "sprung").iterdir())

    async def supervise(self, cast):
        """Start again what has died, and thaw what is frozen."""
        while True:
            await asyncio.sleep(0.1)
            for index, worker in enumerate(self.workers):
                if not self._is_alive(worker):
                    self.workers[index] = self._worker(index)
            if not self._is_alive(self.server):
                self.start_server(wait=False)
            for process in (*self.workers, self.server):
                self._thaw(process, cast.repeated_at)

    def _is_alive(self, process):
        if process.running:
            return True
        refused_to_start = "\nError: " in f"\n{process.output()}"  # as it should, while the database is away
        if process.wait() != -signal.SIGKILL and process not in self._doomed and not refused_to_start:
            self.surprises.append(f"{process.name} exited with {process.wait()}: {process.output()[-300:]}")
        return False

    def _thaw(self, process, repeated_at):
        """At the worst moment, if that comes: another worker has just taken over its calls."""
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(process.pid).status() == psutil.STATUS_STOPPED:
                since = self._frozen_since.setdefault(process, time.monotonic())
                if repeated_at > since + LEASE_SECONDS / 2 or time.monotonic() > since + MAX_FREEZE:
                    del self._frozen_since[process]
                    process.send_signal(signal.SIGCONT)

    async def inflict(self, fault):
        if fault.kind == "trap":
            (self.directory / "armed" / f"{fault.trap}.{next(self._trap_numbers)}").touch()
        elif fault.kind in MISHAPS:
            self._outages[fault.kind] += await self._mishap(fault.kind)
        else:
            await self._outage(fault)
            self._outages[fault.kind] += 1

    async def _mishap(self, kind):
        switch, ends = self.directory / "mishaps" / kind, time.monotonic() + 3
        switch.touch()
        while (struck := switch.stat().st_size) < 20 and time.monotonic() < ends:
            await asyncio.sleep(0.1)
        switch.unlink()
        return bool(struck)

    async def _outage(self, fault):
        match fault.kind:
            case "kill_worker":
                (await self._working(fault.worker)).kill()
            case "freeze_worker":
                (await self._working(fault.worker)).send_signal(signal.SIGSTOP)
            case "stop_worker":
                self._doomed.add(worker := await self._working(fault.worker))
                worker.send_signal(signal.SIGTERM)
            case "kill_api":
                self.server.kill()
            case "flush_redis":
                self.redis.connection_pool.disconnect()
                self.redis.flushall()
            case "restart_redis":
                self.stop_redis()
                await asyncio.sleep(OUTAGE_SECONDS)
                await asyncio.to_thread(self.start_redis)
            case "restart_agents":
                with self._network.closed("agents"):
                    await asyncio.sleep(OUTAGE_SECONDS)
                    for forget in self.on_agents_restart:
                        forget()
            case "silence_postgres" | "silence_redis":
                await self._silence(fault.kind.removeprefix("silence_"))
            case "silence_agents":
                await self._silence("agents")
                self._network.reset("agents")
            case "cut_off_worker":
                await self._silence(f"worker {self.workers.index(await self._working(fault.worker))}")
            case "crash_postgres":
                await self._crash_primary()
                await asyncio.sleep(OUTAGE_SECONDS)
                await asyncio.to_thread(self._postgres.start_primary)
                await asyncio.to_thread(self._postgres.wait_until_in_step)
            case "fail_over":
                await self._crash_primary()
                await asyncio.to_thread(self._postgres.promote)
                await asyncio.to_thread(self._postgres.swap)
            case "fail_over_in_silence":
                with self._network.silenced(f"postgres {self._postgres.primary.port}"):
                    await asyncio.to_thread(self._postgres.promote)
                    await asyncio.sleep(2 * SILENCE_SECONDS)
                    await self._crash_primary()
                await asyncio.to_thread(self._postgres.swap)

    async def _silence(self, tag):
        with self._network.silenced(tag):
            await asyncio.sleep(SILENCE_SECONDS)

    async def _crash_primary(self):
        self._postgres.primary_process.send_signal(signal.SIGQUIT)  # no checkpoint: it recovers from its log
        await asyncio.to_thread(self._postgres.primary_process.wait)

    async def _working(self, choice):
        """A worker that is taking work: a fault on one that is starting or frozen would prove nothing."""
        while True:
            idle = {*self._frozen_since, *self._doomed}
            if ready := [each for each in self.workers if each not in idle and "Worker ready" in each.output()]:
                return ready[choice % len(ready)]
            await asyncio.sleep(0.1)

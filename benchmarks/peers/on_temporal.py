"""Temporal's development server, with a node as an activity. The client and the worker share this process."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from apps.devtools.stack.ports import free_port
from apps.devtools.stack.processes import Process
from benchmarks.workloads import LANES

QUEUE = "bench"
# With its defaults the server is several times slower, which would flatter ctxmesh.
TUNING = {
    "--sqlite-pragma": ["journal_mode=WAL", "synchronous=NORMAL"],
    "--dynamic-config-value": [
        "system.enableActivityEagerExecution=true",
        "history.transferProcessorMaxPollRPS=1000",
        *(f"matching.numTaskqueue{side}Partitions=1" for side in ("Read", "Write")),
    ],
}


@workflow.defn
class Shaped:
    @workflow.run
    async def run(self, steps: int, items: int, payload: dict):
        async def node(input):
            return await workflow.execute_activity("call", input, start_to_close_timeout=timedelta(minutes=5))

        async def item(lanes):
            async with lanes:
                return await node(payload)

        if items:
            lanes = asyncio.Semaphore(LANES)
            return await asyncio.gather(*(item(lanes) for _ in range(items)))
        for _ in range(steps):
            payload = await node(payload)
        return payload


@asynccontextmanager
async def system(agent, platform):
    """Yield a function that makes one run of a workload, and returns its output."""
    port, stem = free_port(), platform.directory / f"temporal-{uuid4().hex}"
    command = ["temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}", f"-f={stem}.db"]
    command += [f"{flag}={value}" for flag, values in TUNING.items() for value in values]
    server = Process("Temporal", command, stem.with_suffix(".log"))
    try:
        server.wait_until(lambda: "Metrics" in server.output())
        client, pollers = await Client.connect(f"127.0.0.1:{port}"), PollerBehaviorSimpleMaximum(16)
        async with (
            agent.caller() as call,
            Worker(
                client,
                task_queue=QUEUE,
                workflows=[Shaped],
                activities=[activity.defn(call)],
                workflow_runner=UnsandboxedWorkflowRunner(),
                workflow_task_poller_behavior=pollers,
                activity_task_poller_behavior=pollers,
                max_concurrent_activities=1000,
            ),
        ):
            yield lambda work: client.execute_workflow(
                Shaped.run, args=[work.steps, work.items, work.payload], id=uuid4().hex, task_queue=QUEUE
            )
    finally:
        server.kill()

"""Under load a worker takes its messages, and commits its steps, several at a time."""

import asyncio
import threading
import time
from types import SimpleNamespace
from uuid import uuid4

from kombu import Connection, Queue

from apps.core import redis
from apps.runs.dispatch import publisher
from apps.runs.dispatch.transport import MAX_MESSAGES_AT_ONCE, Transport
from apps.runs.worker import calls, committer
from ctxmesh.engine.core import Job
from ctxmesh.engine.effects import InlineBudget


def test_a_burst_is_taken_in_order_and_only_as_far_as_there_is_room(redis_server):
    queue, taken, room = Queue(uuid4().hex), [], MAX_MESSAGES_AT_ONCE + 4
    with Connection(redis_server.url, transport=Transport, transport_options={"ack_emulation": False}) as broker:
        for number in range(room + 3):
            broker.Producer().publish(number, routing_key=queue.name)
        publisher.flush()
        with broker.Consumer(queue, callbacks=[lambda number, _: taken.append(number)], prefetch_count=room):
            broker.drain_events(timeout=10)
            assert taken == list(range(1 + MAX_MESSAGES_AT_ONCE))
            broker.drain_events(timeout=10)
            assert (taken, redis.client().llen(queue.name)) == (list(range(room)), 3)


def test_steps_gather_while_the_event_loop_is_busy_and_no_longer(monkeypatch):
    sizes, has_queue = [], threading.Event()

    def commit_shared(jobs):
        has_queue.wait(30)
        sizes.append(len(jobs))
        return [InlineBudget()] * len(jobs)

    monkeypatch.setattr(committer, "engine", SimpleNamespace(commit_shared=commit_shared))
    monkeypatch.setattr(committer, "MAX_GATHERING_SECONDS", 60)
    shared = committer.BatchCommitter()

    async def offer_one_in_each_pass():
        steps = []
        for _ in range(40):
            steps.append(asyncio.create_task(shared.commit("busy", Job(uuid4(), print))))
            time.sleep(10 * committer.IDLE_PASS_SECONDS)
            await asyncio.sleep(0)
            if len(steps) == 4:
                has_queue.set()
        await asyncio.gather(*steps)

    calls.submit(offer_one_in_each_pass()).result(30)
    assert (sum(sizes), len(sizes) <= 3) == (40, True)

"""What runs that wait for a time or a signal cost an idle fleet, and how soon their timers are back after a flush.

The stored runs are copies of two real ones.
"""

import time

from benchmarks.history import copy_tree
from benchmarks.scale import idle_percent
from tests.support.agents import Agents
from tests.support.platform import standalone
from tests.support.stage import Stage, accepted
from tests.support.steps import signal, wait
from tests.support.waiting import eventually

MONTH = 30 * 24 * 3600


def waiting_run(stage, step):
    stage.workflow([step])
    run = stage.start()
    eventually(lambda: stage.get(run)["status"] == "waiting")
    return run


def report_idle(platform, what):
    idle = idle_percent(platform)
    parts = ", ".join(f"{part} {percent:.1f}" for part, percent in idle.items())
    print(f"Idle with {what}: {sum(idle.values()):.1f}% of a core ({parts})", flush=True)


def main(runs: int = 100_000) -> None:
    with standalone() as platform, Agents() as agents:
        stage = Stage(platform, agents, "bench")
        timer = waiting_run(stage, wait("pause", {"seconds": MONTH}))
        signalled = waiting_run(stage, signal("paid", timeoutSeconds=MONTH))
        report_idle(platform, "2 waiting runs")
        for run in (timer, signalled):
            copy_tree(platform, run["id"], runs // 2 - 1)
        platform.sql("CHECKPOINT")

        began = time.perf_counter()
        platform.redis.flushall()
        eventually(lambda: platform.redis.zcard("ctxmesh:timers") == runs)
        print(f"After Redis is flushed, {runs:,} timers are back in {time.perf_counter() - began:.1f} s", flush=True)
        report_idle(platform, f"{runs:,} waiting runs")

        began = time.perf_counter()
        accepted(stage.api.post(f"/api/runs/{signalled['id']}/signals/go", json={"payload": 1}))
        assert stage.rest(signalled)["output"] == 1
        print(f"A signal ends its run in {1000 * (time.perf_counter() - began):.0f} ms")

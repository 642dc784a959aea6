"""`python -m benchmarks.peers [ROUNDS]` times each system in turn, and prints the medians of the rounds' ratios."""

import asyncio
import os
import statistics
import sys
import time

from benchmarks.peers import agent, on_langgraph, on_temporal
from benchmarks.workloads import COMPARED, NO_RATE_LIMIT, Workload
from tests.support.platform import standalone
from tests.support.stage import Stage

PEERS = {"Temporal": on_temporal.system, "LangGraph": on_langgraph.system}
WARM_UP = Workload(30, steps=3)


def measure(time_once):
    """Return each workload's seconds. A lone chain is over so soon that it takes the median of many."""
    time_once(WARM_UP)
    return {
        name: statistics.median(time_once(work) for _ in range(15 if work.nodes < 100 else 1))
        for name, work in COMPARED.items()
    }


async def time_peer(run, work):
    began = time.perf_counter()
    outputs = await asyncio.gather(*(run(work) for _ in range(work.runs)))
    took = time.perf_counter() - began
    assert outputs == [[work.payload] * work.items or work.payload] * work.runs
    return took


async def measure_peer(system):
    loop = asyncio.get_running_loop()
    async with system as run:
        return await asyncio.to_thread(
            measure, lambda work: asyncio.run_coroutine_threadsafe(time_peer(run, work), loop).result()
        )


def one_round():
    with standalone(env=NO_RATE_LIMIT) as platform, agent.served(platform.directory) as echo:
        stage = Stage(platform, echo, "bench")
        seconds = {"ctxmesh": measure(lambda work: work.time(stage))}
        return seconds | {name: asyncio.run(measure_peer(system(echo, platform))) for name, system in PEERS.items()}


os.environ.update(LANGSMITH_TRACING="false", TEMPORAL_VERSION_CHECK_DISABLED="1", DO_NOT_TRACK="1")
rounds = [one_round() for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3)]
for name in COMPARED:
    cells = [f"{system} {statistics.median(each[system][name] for each in rounds):.3f} s" for system in rounds[0]]
    for peer in PEERS:
        ratios = sorted(each[peer][name] / each["ctxmesh"][name] for each in rounds)
        cells.append(f"against {peer} {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    print(f"{name}: {', '.join(cells)}")

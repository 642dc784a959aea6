"""What a node costs, with default settings on a durable PostgreSQL."""

import statistics
from dataclasses import replace

from benchmarks.workloads import COMPARED, MANY_CHAINS, NO_RATE_LIMIT, Workload, cpu_seconds
from tests.support.agents import Agents
from tests.support.platform import standalone
from tests.support.stage import Stage

REPEATS = 3
WORKLOADS = COMPARED | {"a map of 5,000": Workload(1, items=5000)}
_WRITTEN = "SELECT pg_current_wal_lsn() - '0/0', pg_database_size(current_database())"


def measure(stage, name, workload):
    platform, nodes = stage.platform, workload.nodes * REPEATS
    cpu, [(wal, stored)] = cpu_seconds(platform), platform.sql(_WRITTEN)
    seconds = statistics.median(workload.time(stage) for _ in range(REPEATS))
    costs = [f"{part} {1000 * (now - cpu[part]) / nodes:.2f}" for part, now in cpu_seconds(platform).items()]
    [(wal_after, stored_after)] = platform.sql(_WRITTEN)
    print(f"{name}: {seconds:.2f} s, {workload.nodes / seconds:.0f} nodes/s")
    print(f"  a node: CPU ms: {', '.join(costs)}; kB of WAL {(wal_after - wal) / nodes / 1000:.1f}", end="")
    print(f", stored {(stored_after - stored) / nodes / 1000:.1f}", flush=True)


def compare_with_limits(stage):
    """The two take turns, since the machine's speed may drift."""

    def cpu_of(workload):
        before = sum(cpu_seconds(stage.platform).values())
        workload.time(stage)
        return sum(cpu_seconds(stage.platform).values()) - before

    ratios = sorted(cpu_of(replace(MANY_CHAINS, is_limited=True)) / cpu_of(MANY_CHAINS) for _ in range(5))
    print(f"Under a tenant's quota and a maxConcurrency, 200 chains take {statistics.median(ratios):.2f}", end="")
    print(f" times the CPU ({ratios[0]:.2f} to {ratios[-1]:.2f})")


def main() -> None:
    with standalone(env=NO_RATE_LIMIT) as platform, Agents() as agents:
        stage = Stage(platform, agents, "bench")
        Workload(30, steps=3).time(stage)
        for name, workload in WORKLOADS.items():
            measure(stage, name, workload)
        compare_with_limits(stage)

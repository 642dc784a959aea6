"""Whether a map's cost grows only with its length: 10,000 bodies of three steps, against 1,000."""

import statistics
import time

from benchmarks.workloads import BUDGET, LANES, NO_RATE_LIMIT
from tests.support.agents import Agents
from tests.support.platform import standalone
from tests.support.stage import Stage, fan, step

MAX_RATIO = 12
STEPS = [
    fan(parallelism=LANES),
    step("body", next="second"),
    step("second", input={"n": "steps.body.output"}, next="third"),
    step("third", input={"n": "steps.second.output.n + item"}),
]


def seconds_for(stage, items):
    began, run = time.perf_counter(), stage.start({"items": [*range(items)]})
    while not run["finishedAt"]:
        run = stage.api.get(f"/api/runs/{run['id']}", params={"wait": 60}).json()
    took = time.perf_counter() - began
    assert run["output"] == [{"n": 2 * n} for n in range(items)], run["error"]
    return took


def main(items: int = 1000) -> None:
    with standalone(env=NO_RATE_LIMIT) as platform, Agents() as agents:
        stage = Stage(platform, agents, "bench")
        stage.workflow(STEPS, budget=BUDGET)
        seconds_for(stage, LANES)
        short = statistics.median(seconds_for(stage, items) for _ in range(3))
        long = seconds_for(stage, 10 * items)
    print(
        f"{items:,} bodies take {short:.1f} s, and {10 * items:,} take {long:.1f} s: {long / short:.1f} times as long"
    )
    assert long / short <= MAX_RATIO

"""How long a five-step run takes in a Sandbox, and how long `ctxmesh replay` takes over 1,000 of them."""

import json
import statistics
import subprocess
import time

from apps.devtools.stack.services import CTXMESH
from ctxmesh.testing import Sandbox
from tests.support import manifests
from tests.support.agents import Agents
from tests.support.platform import standalone
from tests.support.stage import Stage, step

RUNS = 1000


def chain(last_input="steps.s3.output.n + 1"):
    inputs = ["input.n", *(f"steps.s{index}.output.n + 1" for index in range(3)), last_input]
    return [step(f"s{index}", input={"n": n}, next=f"s{index + 1}" * (index < 4)) for index, n in enumerate(inputs)]


def in_a_sandbox(runs):
    resources, times = [manifests.registry(), manifests.agent("echo"), manifests.workflow("flow", chain())], []
    for n in range(runs):
        began = time.perf_counter()
        mesh = Sandbox(resources, {"echo": lambda input: input})
        made = time.perf_counter()
        assert mesh.start("workflow/flow", {"n": n}).output == {"n": n + 4}
        times.append((1000 * (made - began), 1000 * (time.perf_counter() - made)))
    making, running = map(statistics.median, zip(*times, strict=True))
    print(f"A five-step run takes {running:.1f} ms in a new Sandbox at the median, and making that {making:.1f} ms")


def replayed(runs):
    with standalone(env={"CTXMESH_RATE_LIMIT": "0"}) as platform, Agents() as agents:
        stage = Stage(platform, agents, "bench")
        stage.workflow(chain())
        for run in [stage.start({"n": n}) for n in range(runs)]:
            stage.rest(run)
        command = [*CTXMESH, "replay", "-f", "-", "-n", "bench", "--last", str(runs), "-o", "json"]
        for verdict, steps in (("same", chain()), ("changed", chain("steps.s3.output.n + 2"))):
            text, began = json.dumps(manifests.workflow("flow", steps)), time.perf_counter()
            result = subprocess.run(command, input=text, env=platform.env, capture_output=True, text=True, check=True)
            seconds = time.perf_counter() - began
            assert json.loads(result.stdout)["counts"][verdict] == runs
            print(f"ctxmesh replay takes {seconds:.1f} s over {runs:,} five-step runs that are all {verdict}")


def main(runs=RUNS) -> None:
    in_a_sandbox(min(runs, 200))
    replayed(runs)

"""How long the admin's pages take over a million runs, one of which has 5,000 nodes.

The large run goes through the engine. The rest are copies of one small real run, spread over 30 days, 20 namespaces and
76 workflows and agents, one of which has a quarter of them. One in fifty has failed. A figure is the slowest of five
requests after a first.
"""

import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

from benchmarks.history import copy_tree
from tests.support.agents import Agents
from tests.support.console import Visitor
from tests.support.platform import standalone
from tests.support.stage import Stage, fan, step

SMALL_RUN = [step("a", next="b"), step("b", next="c"), step("c", next="d"), step("d")]

_CHANGED = {
    "namespace": "CASE WHEN mod(n, 2) = 0 THEN namespace ELSE 'other-' || mod(n, 19) END",
    "workflow": "workflow || CASE WHEN mod(n, 4) = 0 THEN '' ELSE '-' || mod(n, 100) END",
    "agent": "agent || CASE WHEN mod(n, 4) = 0 THEN '' ELSE '-' || mod(n, 100) END",
    "status": "CASE WHEN mod(n, 50) = 0 THEN 'failed' ELSE status END",
    "error": """CASE WHEN mod(n, 50) = 0 THEN '{"type": "tool_error", "message": "It broke.", "node": "d"}' END""",
}


def slowest(visitor, path):
    def once():
        began = time.perf_counter()
        visitor.get(path).raise_for_status()
        return time.perf_counter() - began

    once()
    return max(once() for _ in range(5))


def main(runs: int = 1_000_000, nodes: int = 5000) -> None:
    with standalone(durable=False) as platform, Agents() as agents:
        stage = Stage(platform, agents, "shop")
        small = stage.run(SMALL_RUN)
        stage.workflow([fan(parallelism=32), step("body")], "wide", budget={"maxFanOut": 32, "maxTotalSpawns": nodes})
        large = stage.start({"items": list(range(nodes))}, "wide")
        while not (large := stage.api.get(f"/api/runs/{large['id']}?wait=60").json())["finishedAt"]:
            pass
        assert large["status"] == "succeeded", large["error"]
        copy_tree(platform, small["id"], runs // (len(SMALL_RUN) + 1), _CHANGED)
        print(f"{platform.sql('SELECT count(*) FROM runs_run')[0][0]:,} runs")

        yesterday = datetime.now(UTC) - timedelta(days=1)
        pages = {
            "home": "",
            "runs": "runs/",
            "runs, with sub-runs": "runs/?nested=true",
            "failed runs": "runs/?status=failed",
            "runs of a common workflow": "runs/?workflow=flow-42",
            "runs of an unused workflow": "runs/?workflow=unused&nested=true",
            "runs of an unused agent": "runs/?agent=unused&nested=true",
            "failed in 24 hours": f"runs/?status=unsuccessful&finishedAfter={yesterday:%FT%R}",
            "a workflow with one run": "workflows/shop/wide/",
            "the busiest workflow": "workflows/shop/flow/",
            "the busiest agent": "agentdeployments/shop/echo/",
            "approvals": "approvals/",
            "a short id that no run has": "search/?q=0badc0de",
        }
        of_large = {
            f"a run of {nodes:,} nodes": f"runs/{large['id']}/",
            "its map": f"runs/{large['id']}/?step=fan",
            "its sub-runs": f"runs/?parentId={large['id']}",
        }
        for role in ("viewer", "runner"):
            platform.token(role, "shop", role)
        for user in ("admin", "viewer", "runner"):
            print(f"\nAs {user}{', who has no runs' * (user == 'runner')}")
            with closing(Visitor(platform, user)) as visitor:
                for name, path in (pages if user == "runner" else of_large | pages).items():
                    print(f"  {name:<30}{slowest(visitor, path) * 1000:>6.0f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""The resources of a campaign: generated workflows, and teams that nest with them."""

import random

from tests.chaos import generator
from tests.chaos.generator import GENEROUS
from tests.support import manifests

WORKFLOWS = 48
LEAVES = ("steady", "slow", "flaky", "faulty", "late", "busy", "scarce", "stuck", "clerk")
AGENTS = (*LEAVES, "foreman", "lead", "front", "back")


class World:
    """`workflows` maps names to specs, and `teams` maps each agent that leads a team to the team's spec."""

    has_quota = False
    """Whether a tenant's `maxActiveRuns` may refuse any delegation."""

    def __init__(self, seed):
        self.workflows = generator.workflows(random.Random(f"world {seed}"), WORKFLOWS)
        tight = {"maxFanOut": 2, "maxSpawnDepth": 1, "maxTotalSpawns": 3}
        errand = {"name": "errand", "workflowRef": "flow-0"}
        back = {"name": "back", "agentRef": "back", "delegateTo": ["slow", "late"], "transferTo": ["front"]}
        front = {"agentRef": "front", "delegateTo": ["slow", "foreman"], "transferTo": ["back"]}
        self._teams = [
            manifests.team("crew", "foreman", ["steady", "slow", "faulty", "late"], spawnBudget=tight),
            manifests.team("staff", "lead", ["slow", "busy", "scarce", "foreman", errand], spawnBudget=GENEROUS),
            manifests.team("desk", front, [back, "slow", "late", "foreman"], spawnBudget=GENEROUS),
        ]
        for team in self._teams:
            team["spec"]["routing"] = {"maxTransfers": 2, "maxDelegations": 200}
        crew, staff, desk = (team["spec"] for team in self._teams)
        self.teams = {"foreman": crew, "lead": staff, "front": desk, "back": desk}

    def manifests(self, endpoint_of, capped=False):
        """Workers commit the steps of a namespace with a `capped` agent one by one, and those of others in batches."""
        cap = {"scarce": 4} if capped else {}
        agents = [
            manifests.agent(name, endpoint_of(name), timeoutSeconds=3600, maxConcurrency=cap.get(name, 0))
            for name in AGENTS
        ]
        workflows = [manifests.workflow(name, **spec) for name, spec in self.workflows.items()]
        return [manifests.registry(), *agents, *workflows, *self._teams]

    def budget(self, run):
        """The spawn budget that `run` holds, if any."""
        if run["kind"] == "workflow":
            return self.workflows[run["workflow"]]["budget"]
        return self.teams.get(run["agent"], {}).get("spawnBudget")

    def takes_signals(self, target):
        """Whether a run of this workflow or team may come to wait for a signal."""
        steps = self.workflows.get("flow-0" if target == "staff" else target, {}).get("steps", [])
        return any(
            step.get("wait") == {"signal": generator.SIGNAL} or self.takes_signals(step.get("workflowRef"))
            for step in steps
        )

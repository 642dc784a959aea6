"""The resources of a campaign: generated workflows, and teams that nest with them."""

import random

from tests.support import manifests

WORKFLOWS = 48
LEAVES = ("steady", "slow", "flaky", "faulty", "late", "busy", "scarce", "stuck")
GENEROUS = {"maxFanOut": 3, "maxSpawnDepth": 8, "maxTotalSpawns": 200}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


class Expression(str):
    """CEL text, with its meaning as a Python function of a `reference.Scope`. The reference reads no CEL."""

    def __new__(cls, text, meaning):
        self = super().__new__(cls, text)
        self.meaning = meaning
        return self


class World:
    """`workflows` maps names to specs, and `teams` maps each agent that leads a team to the team's spec."""

    def __init__(self, seed):
        dice = random.Random(f"world {seed}")
        self.workflows = {}
        for index in range(WORKFLOWS):
            plain = list(self.workflows)[: WORKFLOWS // 3] if index >= WORKFLOWS // 3 else []
            self.workflows[f"flow-{index}"] = _Author(dice, plain).workflow()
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
            for name in (*LEAVES, *self.teams)
        ]
        workflows = [manifests.workflow(name, **spec) for name, spec in self.workflows.items()]
        return [manifests.registry(), *agents, *workflows, *self._teams]

    def budget(self, run):
        """The spawn budget that `run` holds, if any."""
        if run["workflow"]:
            return self.workflows[run["workflow"]]["budget"]
        return self.teams.get(run["agent"], {}).get("spawnBudget")


class _Author:
    """Writes one workflow: a row of stages, each of which may skip ahead, repeat itself or fail to a handler."""

    def __init__(self, dice, nestable):
        self._dice, self._nestable = dice, nestable

    def workflow(self):
        dice, steps, last = self._dice, [], None
        names = [f"s{index}" for index in range(dice.randint(1, 3))]
        for index, name in enumerate(names):
            stage = dice.choice([self._call, self._call, self._branch, self._repeat, self._map, self._map, self._loop])
            added = stage(name, _number(last, dice.randint(1, 9)), [*names[index + 1 :], ""])
            if "input" in added[0] and dice.random() < 0.6:  # a map or a loop takes no catcher
                errors = dice.choice([["*"], ["*"], ["timeout", "cancelled"], ["tool_error", "budget_exceeded"]])
                added[0]["catch"] = [{"errors": errors, "next": "rescue"}]
            if dice.random() < 0.08:
                added[0]["approval"] = True
            steps += added
            last = added[-1]["name"] if "map" in added[0] else name
        if any("catch" in step for step in steps):
            why = Expression("error.type + ' in ' + error.node", lambda scope: "{} in {}".format(*scope.error))
            steps.append({"name": "rescue", "agentRef": "steady", "input": {"n": _number(None, 0), "why": why}})
        tight = {"maxSpawnDepth": dice.randint(1, 2), "maxTotalSpawns": dice.randint(2, 6), "maxFanOut": 2}
        return {"steps": steps, "inputSchema": SCHEMA, "budget": tight if dice.random() < 0.25 else GENEROUS}

    def _work(self, name, number):
        dice = self._dice
        step = {"name": name, "input": {"n": number}, "outputSchema": SCHEMA}
        if self._nestable and dice.random() < 0.15:
            return {**step, "workflowRef": dice.choice(self._nestable)}
        [agent] = dice.choices([*LEAVES, "foreman"], [6, 6, 3, 3, 2, 1, 1, 1, 1])
        timeout = {"timeoutSeconds": 0.3} if agent == "stuck" else {}
        retries = dice.randint(0, 2) if agent in ("flaky", "faulty", "stuck") else 0
        return {**step, "agentRef": agent, "retries": retries, "retryDelaySeconds": dice.choice([0, 0.05]), **timeout}

    def _call(self, name, number, later):
        return [{**self._work(name, number), "next": later[0]}]

    def _branch(self, name, number, later):
        branch = {"when": _divisible(name, 2), "to": self._dice.choice(later)}
        return [{**self._work(name, number), "branches": [branch], "default": later[0]}]

    def _repeat(self, name, number, later):
        branch = {"when": _divisible(name, 3), "to": name}
        return [{**self._work(name, _again(name, number)), "branches": [branch], "default": later[0]}]

    def _loop(self, name, number, later):
        body = f"{name}_body"
        loop = {"do": body, "until": _divisible(body, 3), "maxIterations": 3, "then": later[0]}
        return [{"name": name, "loop": loop}, self._work(body, _again(body, number))]

    def _map(self, name, number, later):
        body, join, completion = f"{name}_body", f"{name}_join", self._dice.choice(["all", "all", "any"])
        fewest = int(completion == "any")
        over = Expression(
            f"[3, 14, 25, 36].filter(x, x / 11 < {fewest} + ({number}) % 4)",
            lambda scope: [3, 14, 25, 36][: fewest + number.meaning(scope) % 4],
        )
        item = Expression("item + input.n", lambda scope: scope.item + scope.input["n"])
        parts = Expression(
            f"steps.{name}.output.map(each, each.n)", lambda scope: [each["n"] for each in scope.steps[name]]
        )
        fan_out = {"over": over, "do": body, "parallelism": self._dice.randint(1, 4), "completion": completion}
        gather = {"n": number, "parts": parts}
        return [
            {"name": name, "map": {**fan_out, "join": join}},
            self._work(body, item),
            {"name": join, "agentRef": "steady", "input": gather, "outputSchema": SCHEMA, "next": later[0]},
        ]


def _number(step, plus):
    """From an earlier step's output if it has one, or else from the input."""
    first = Expression(f"input.n + {plus}", lambda scope: scope.input["n"] + plus)
    return _again(step, first) if step else first


def _again(step, otherwise):
    return Expression(
        f"has(steps.{step}) ? steps.{step}.output.n : ({otherwise})",
        lambda scope: scope.steps[step]["n"] if step in scope.steps else otherwise.meaning(scope),
    )


def _divisible(step, by):
    return Expression(f"steps.{step}.output.n % {by} == 0", lambda scope: scope.steps[step]["n"] % by == 0)

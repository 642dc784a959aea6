"""Random workflows that are sound, and use every construct. It needs no server, and one seed gives one result.

Every agent takes `{n}` and gives a greater `{n}`. A workflow's input is `{n}` too.
"""

from dataclasses import dataclass, replace

GENEROUS = {"maxFanOut": 3, "maxSpawnDepth": 8, "maxTotalSpawns": 200}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
AGENTS = {
    "steady": 6,
    "slow": 4,
    "flaky": 3,
    "faulty": 3,
    "clerk": 1,
    "late": 2,
    "busy": 1,
    "scarce": 1,
    "stuck": 1,
    "foreman": 1,
}
"""Each with its share of the steps. `flaky`, `faulty` and `clerk` may fail, and `stuck` never answers."""
SIGNAL, UNSENT_SIGNAL = "go", "never"
IGNORED = "ignored"
"""The ending of the name of a step that times out: nobody answers, approves or signals it."""
BRIEF = 0.3
"""The timeout of whatever is sure to time out. Nothing else has one, so no result depends on speed."""
MAX_NESTING = 2


class Expression(str):
    """CEL text, with its meaning as a Python function of a `walk.Scope`. The reference reads no CEL."""

    def __new__(cls, text, meaning):
        self = super().__new__(cls, text)
        self.meaning = meaning
        return self


def workflows(dice, count, agents=AGENTS):
    """Specs by name, without their `registryRef`. The later two thirds may nest some of the first."""
    specs, nestable = {}, []
    for index in range(count):
        # Some call only the hosted agent, or else a short campaign would hardly ever retry it.
        cast = {"clerk": 1} if index % 6 == 5 and "clerk" in agents else agents
        author = _Author(dice, cast, nestable if index >= count // 3 else [])
        specs[name := f"flow-{index}"] = author.workflow()
        if author.gives_a_number and index < count // 3:
            nestable.append(name)
    return specs


@dataclass(frozen=True)
class _Place:
    """What the steps at one point can read."""

    numbered: tuple = ()
    """The steps that may have run, and whose output is `{n}`."""
    items: tuple = ()
    after_failure: bool = False
    nesting: int = 0

    def after(self, names):
        return replace(self, numbered=(*self.numbered, *names))


class _Author:
    """Writes one workflow. It, and each body, is a row of stages which may skip ahead, repeat or fail to a handler.

    A stage is written by a method that takes its name, its place, and the later stages that it may lead to, of which
    the first is the next. It returns the names of the steps with a number that it leaves for them to read.
    """

    def __init__(self, dice, agents, nestable):
        self._dice, self._agents, self._nestable = dice, agents, nestable
        self._steps = []
        self.gives_a_number = True

    def workflow(self):
        dice = self._dice
        end = _Place().after(self._row("s", _Place()))
        tight = {"maxSpawnDepth": dice.randint(1, 2), "maxTotalSpawns": dice.randint(2, 6), "maxFanOut": 2}
        spec = {"steps": self._steps, "inputSchema": SCHEMA, "budget": tight if dice.random() < 0.25 else GENEROUS}
        if dice.random() < 0.3:
            spec["output"], self.gives_a_number = {"n": self._number(end)}, True
        return spec

    def _row(self, prefix, place):
        dice, start, left = self._dice, len(self._steps), []
        names = [f"{prefix}{index}" for index in range(dice.randint(1, 2 if place.nesting else 3))]
        stages = {self._call: 4, self._branch: 2, self._repeat: 1, self._value: 2, self._count: 0.5, self._decide: 1}
        stages |= {self._pause: 1, self._signal: 1, self._ask: 1, self._unanswered: 0.5}
        if place.nesting < MAX_NESTING:
            share = 1 if place.nesting else 3
            stages |= {self._map: 2 * share, self._parallel: 1.5 * share, self._loop: share}
            stages |= {self._overrun: 0.5} if "stuck" in self._agents else {}
        rescue = f"{prefix}rescue"
        for index, name in enumerate(names):
            [stage], position = dice.choices(list(stages), stages.values()), len(self._steps)
            left += stage(name, place.after(left), [*names[index + 1 :], ""])
            if dice.random() < 0.08:
                self._steps[position].setdefault("approval", True)
            for step in self._steps[position:]:
                if step.pop("may_fail", False) and dice.random() < 0.6:
                    errors = dice.choice([["*"], ["*"], ["timeout", "cancelled"], ["tool_error", "budget_exceeded"]])
                    step["catch"] = [{"errors": errors, "next": rescue}]
        if any(each["next"] == rescue for step in self._steps[start:] for each in step.get("catch", [])):
            left += self._rescue(rescue, replace(place, after_failure=True))
        return left

    def _add(self, name, **fields):
        self._steps.append(step := {"name": name, **fields})
        return step

    # Calls

    def _work(self, name, place, number=None):
        dice = self._dice
        step = self._add(name, outputSchema=SCHEMA, may_fail=True)
        if number or dice.random() < 0.9:
            step["input"] = {"n": number or self._number(place), **({"why": _WHY} if place.after_failure else {})}
        if self._nestable and dice.random() < 0.15:
            step["workflowRef"] = dice.choice(self._nestable)
            return step
        [agent] = dice.choices(list(self._agents), self._agents.values())
        step |= {"agentRef": agent, "retryDelaySeconds": dice.choice([0, 0.05])}
        if agent in ("flaky", "faulty", "stuck", "clerk") and (retries := dice.randint(0, 2)):
            step["retries"] = retries
        if agent == "stuck":
            step["timeoutSeconds"] = BRIEF
        return step

    def _call(self, name, place, later):
        self._work(name, place)["next"] = later[0]
        return [name]

    def _branch(self, name, place, later):
        branch = {"when": _divisible(_output_of(name), 2), "to": self._dice.choice(later)}
        self._work(name, place).update(branches=[branch], default=later[0])
        return [name]

    def _repeat(self, name, place, later):
        branch = {"when": _divisible(_output_of(name), 3), "to": name}
        self._work(name, place, self._latest(name, self._number(place))).update(branches=[branch], default=later[0])
        return [name]

    def _rescue(self, name, place):
        if place.nesting < MAX_NESTING and self._dice.random() < 0.2:
            return self._parallel(name, place, [""])
        fields = {"n": self._number(place), "why": _WHY}
        if self._dice.random() < 0.3:
            self._add(name, value=fields)
        else:
            self._add(name, agentRef="steady", input=fields, outputSchema=SCHEMA)
        return [name]

    # Steps that call nobody

    def _value(self, name, place, later):
        number = self._number(place)
        whole = Expression(f"{{'n': {number}}}", lambda scope: {"n": number.meaning(scope)})
        self._add(name, value=self._dice.choice([whole, {"n": number}]), next=later[0])
        return [name]

    def _count(self, name, place, later):
        """A value that goes round, reading itself."""
        last = self._latest(name, self._number(place))
        number = Expression(f"({last}) + 1", lambda scope: last.meaning(scope) + 1)
        branch = {"when": _divisible(_output_of(name), 3), "to": later[0]}
        self._add(name, value={"n": number}, branches=[branch], default=name)
        return [name]

    def _decide(self, name, place, later):
        branch = {"when": _divisible(self._number(place), 2), "to": self._dice.choice(later)}
        self._add(name, branches=[branch], default=later[0])
        self._may_end_without_a_number(place, later[0] and branch["to"])
        return []

    def _pause(self, name, place, later):
        computed = Expression(f"({self._number(place)}) % 3 * 0.02", None)
        past = Expression("timestamp('2020-01-01T00:00:00Z')", None)
        wait = self._dice.choice([{"seconds": 0}, {"seconds": 0.05}, {"seconds": computed}, {"until": past}])
        self._add(name, wait=wait, next=later[0])
        self._may_end_without_a_number(place, later[0])
        return []

    def _signal(self, name, place, later):
        self._add(name, wait={"signal": SIGNAL}, outputSchema=SCHEMA, next=later[0])
        return [name]

    def _ask(self, name, place, later):
        input = {"n": self._number(place)}
        self._add(name, ask={"prompt": "Which number?"}, input=input, outputSchema=SCHEMA, next=later[0], may_fail=True)
        return [name]

    def _unanswered(self, name, place, later):
        """A signal, an answer or an approval that never comes. A decision leads to it, as its name must be its own."""
        timed = {"timeoutSeconds": BRIEF, "outputSchema": SCHEMA}
        forms = [
            {"wait": {"signal": UNSENT_SIGNAL}, **timed},
            {"ask": {"prompt": "Anyone?"}, **timed},
            {"value": {"n": self._number(place)}, "approval": {"timeoutSeconds": BRIEF}},
        ]
        branch = {"when": _divisible(self._number(place), 2), "to": f"{name}_{IGNORED}"}
        self._add(name, branches=[branch], default=later[0])
        self._add(branch["to"], **self._dice.choice(forms), next=later[0], may_fail=True)
        self._may_end_without_a_number(place, later[0])
        return []

    # Steps with bodies

    def _body(self, name, place):
        """Write a body. Return its first step, and the steps with a number that it leaves."""
        inside = replace(place, nesting=place.nesting + 1)
        if self._dice.random() < 0.6:
            return f"{name}_0", self._row(f"{name}_", inside)
        step = self._work(f"{name}_only", inside)
        del step["may_fail"]
        if self._dice.random() < 0.08:
            step["approval"] = True
        return step["name"], [step["name"]]

    def _owner(self, name):
        return self._add(name, **({"retries": 1, "retryDelaySeconds": 0} if self._dice.random() < 0.15 else {}))

    def _loop(self, name, place, later):
        step = self._owner(name)
        first, left = self._body(name, place)
        until = _divisible(self._number(place.after(left), plus=0), 3)
        step["loop"] = {"do": first, "until": until, "maxIterations": 3, "then": later[0]}
        for each in self._steps:  # each iteration goes on from the last
            if each["name"] == first and first in left and "input" in each:
                each["input"]["n"] = self._latest(first, each["input"]["n"])
        self._may_end_without_a_number(place, later[0])
        return left

    def _map(self, name, place, later):
        dice, step, number = self._dice, self._owner(name), self._number(place)
        completion = dice.choice(["all", "all", "any", "settled"])
        fewest, item = int(completion == "any"), f"item{len(place.items)}"
        over = Expression(
            f"[3, 14, 25, 36].slice(0, {fewest} + ({number}) % 4).map(x, {{'n': x + input.n}})",
            lambda scope: [{"n": x + scope.input["n"]} for x in [3, 14, 25, 36][: fewest + number.meaning(scope) % 4]],
        )
        first, _ = self._body(name, replace(place, items=(*place.items, item)))
        fan_out = {"over": over, "as": item, "do": first, "parallelism": dice.randint(1, 4), "completion": completion}
        step["map"], left = fan_out, self._join(name, fan_out, place, later)
        return left

    def _parallel(self, name, place, later):
        dice, step = self._dice, self._owner(name)
        branches = [self._body(f"{name}{letter}", place) for letter in "abcd"[: dice.choice([1, 2, 2, 2, 3, 4])]]
        left = [each for _, names in branches for each in names]
        completion = dice.choice(["all", "all", "any", "settled"])
        step["parallel"] = {"do": [first for first, _ in branches], "completion": completion}
        return left + self._join(name, step["parallel"], place.after(left), later)

    def _overrun(self, name, place, later):
        """A parallel that runs out of time, since neither of its branches can end."""
        branch = {"when": _divisible(self._number(place), 2), "to": f"{name}_{IGNORED}"}
        self._add(name, branches=[branch], default=later[0])
        do = [f"{name}_call", f"{name}_wait_{IGNORED}"]
        completion = self._dice.choice(["all", "any", "settled"])
        self._add(branch["to"], parallel={"do": do, "completion": completion, "join": later[0]}, timeoutSeconds=BRIEF)
        self._add(do[0], agentRef="stuck")
        self._add(do[1], wait={"signal": UNSENT_SIGNAL})
        self._may_end_without_a_number(place, later[0])
        return []

    def _join(self, name, fan_out, place, later):
        """Have a step pass the whole output on, so that it is checked."""
        if not later[0] and self._dice.random() < 0.3:
            self._may_end_without_a_number(place, "")
            return []
        parts = Expression(f"steps.{name}.output", lambda scope: scope.steps[name])
        fields = {"n": self._number(place), "parts": parts}
        doing = self._dice.choice([{"value": fields}, {"agentRef": "steady", "input": fields, "outputSchema": SCHEMA}])
        fan_out["join"] = self._add(f"{name}_join", **doing, next=later[0])["name"]
        return [fan_out["join"]]

    # Expressions

    def _may_end_without_a_number(self, place, following):
        self.gives_a_number &= bool(place.nesting or following)

    def _number(self, place, plus=None):
        """From a step that has run, if it picks one, or else from an item or the input."""
        dice = self._dice
        plus = dice.randint(1, 9) if plus is None else plus
        name = dice.choice([*place.items, *place.items[-1:], "input"])
        first = Expression(f"{name}.n + {plus}", lambda scope: scope.items.get(name, scope.input)["n"] + plus)
        for step in dice.sample(place.numbered, min(2, len(place.numbered))):
            first = self._latest(step, first)
        return first

    def _latest(self, step, otherwise):
        forms = ["has(steps.{0}) ? steps.{0}.output.n : ({1})", "steps.?{0}.output.n.orValue({1})"]
        return Expression(
            self._dice.choice(forms).format(step, otherwise),
            lambda scope: scope.steps[step]["n"] if step in scope.steps else otherwise.meaning(scope),
        )


_WHY = Expression("'%s in %s'.format([error.type, error.node])", lambda scope: "{} in {}".format(*scope.error))


def _output_of(step):
    return Expression(f"steps.{step}.output.n", lambda scope: scope.steps[step]["n"])


def _divisible(number, by):
    return Expression(f"({number}) % {by} == 0", lambda scope: number.meaning(scope) % by == 0)

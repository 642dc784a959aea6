"""The reference interpreter: what the manual says that a run does, as plain sequential code.

It replays one run at a time. Where the run should start a sub-run, it takes the next one that really was started,
insists on the step and the input that it worked out itself, and goes on with that sub-run's result. Every sub-run is
replayed too, down to the agents' ledger, so the whole tree is right by induction. Races (which item of a map won,
when a cancel landed) are settled by the order of the events, and by nothing else.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tests.chaos.users import approves

NOT_RETRIED = ("cancelled", "budget_exceeded", "guardrail_denied")
REFUSED = ("fan_out_exceeded", "total_spawns_exceeded", "spawn_depth_exceeded", "transfer_cap_exceeded")
MAX_LOST_WORKERS = 5


class Diverged(Exception):
    """The platform did something other than the reference."""


class CutShort(Exception):
    """The reference would go on, with this many more sub-runs, but the run did not."""

    def __init__(self, spawns=0):
        self.spawns = spawns


class Result(NamedTuple):
    output: Any = None
    error: str | None = None
    node: str | None = None
    handed_to: str | None = None


@dataclass
class Scope:
    input: Any
    steps: dict = field(default_factory=dict)
    error: tuple[str, str] | None = None
    item: Any = None


def expect(what, actual, expected):
    if actual != expected:
        raise Diverged(f"{what} is {actual!r}, and should be {expected!r}")


def replay_order(evidence, order):
    cancellable = {order.cancelled}
    if order.target == "desk":
        _replay_conversation(evidence, order, cancellable)
    else:
        run = evidence.runs[order.accepted[0]]
        expect("the input", run["input"], order.inputs[0])
        Replay(evidence, run, cancellable).verify()


def _replay_conversation(evidence, order, cancellable):
    active, transcript = "front", []
    for index, (run_id, input) in enumerate(zip(order.accepted, order.inputs, strict=True)):
        turn, history = evidence.handoffs(run_id), list(transcript)
        if any(order.interrupts[index + 1 :]):
            cancellable |= {run["id"] for run in turn}
        for transfers, run in enumerate(turn):
            Replay(evidence, run, cancellable, history, transfers).verify()
            expect("a turn's input", run["input"], input)
            if run["agent"]:  # or else it was cancelled before its turn came
                expect("the agent that answered", run["agent"], active)
            if run["handoffToRunId"]:
                active = turn[transfers + 1]["agent"]
        if turn[0]["agent"]:
            transcript.append({"role": "user", "content": input})
        if turn[-1]["status"] == "succeeded":
            transcript.append({"role": "assistant", "agent": active, "content": turn[-1]["output"]})
    shown = [{key: each[key] for key in ("role", "agent", "content") if key in each} for each in order.transcript]
    expect("the transcript", shown, transcript)
    expect("the active agent", order.conversation["activeAgent"], active)


class Replay:
    """`cancellable` holds the runs that something was entitled to cancel. It grows as maps are decided."""

    def __init__(self, evidence, run, cancellable, history=(), transfers=0):
        self._evidence, self._run, self._cancellable = evidence, run, cancellable
        self._history, self._transfers = list(history), transfers
        self._children = deque(evidence.children(run))
        self._approvals = deque(evidence.events(run, "approval"))

    def verify(self):
        run, children = self._run, self._evidence.children(self._run)
        try:
            self._compare()
        except Diverged as error:
            raise Diverged(f"in {run['workflow'] or run['agent']} {run['id']}, {error}") from None
        if run["status"] != "succeeded" and self._stopped_from_outside():
            self._cancellable |= {child["id"] for child in children}
        for child in children:
            Replay(self._evidence, child, self._cancellable).verify()

    def _compare(self):
        try:
            expected = self._workflow() if self._run["workflow"] else self._agent()
        except CutShort as short:
            out_of_budget = short.spawns and self._has_no_room(short.spawns)
            expected = Result(error="budget_exceeded") if out_of_budget else "unfinished"
        expect("the list of further sub-runs", [child["id"] for child in self._children], [])
        if not self._stopped_from_outside():
            actual = self._result(self._run)
            is_step_failure = self._run["workflow"] and getattr(expected, "node", None)
            expect("the result", actual if is_step_failure else actual._replace(node=None), expected)

    def _stopped_from_outside(self):
        run = self._run
        if run["status"] == "cancelled":
            expect("the reason to cancel it", run["id"] in self._cancellable or None, True)
            return True
        reasons = [event["data"]["reason"] for event in self._evidence.events(run, "redelivery")]
        lost = reasons.count("worker_lost") >= MAX_LOST_WORKERS
        return lost and self._result(run).error == "platform_error"

    def _result(self, run):
        if run["error"]:
            return Result(error=run["error"]["type"], node=run["error"]["node"])
        successor = run["handoffToRunId"] and self._evidence.runs[run["handoffToRunId"]]["agent"]
        return Result(run["output"], handed_to=successor)

    def _has_no_room(self, spawns):
        """A budget only ever shrinks, so one that refused these is still too small for them."""
        for levels, owner in enumerate(self._evidence.lineage(self._run), start=1):
            if budget := self._evidence.world.budget(owner):
                spent = len(self._evidence.descendants(owner))
                if levels > budget["maxSpawnDepth"] or spent + spawns > budget["maxTotalSpawns"]:
                    return True
        return False

    # Workflows

    def _workflow(self):
        spec = self._evidence.world.workflows[self._run["workflow"]]
        self._steps, self._scope = {step["name"]: step for step in spec["steps"]}, Scope(self._run["input"])
        step = spec["steps"][0]
        while True:
            result = self._perform(step)
            if result.error:
                self._scope.error = result.error, result.node
                catchers = (each for each in step.get("catch", []) if {"*", result.error} & set(each["errors"]))
                following = next((each["next"] for each in catchers), "")
            else:
                self._scope.steps[step["name"]] = result.output
                following = self._following(step)
            if not following:
                return result
            step = self._steps[following]

    def _following(self, step):
        for branch in step.get("branches", []):
            if branch["when"].meaning(self._scope):
                return branch["to"]
        edges = {**step, **step.get("map", {}), **step.get("loop", {})}
        return next(filter(None, map(edges.get, ("next", "default", "join", "then"))), "")

    def _perform(self, step):
        if step.get("approval"):
            if not self._approvals:
                raise CutShort
            self._approvals.popleft()
            if not approves(self._run):
                return Result(error="cancelled", node=step["name"])
        if "map" in step:
            return self._map(step["map"])
        if "loop" in step:
            return self._loop(step["loop"])
        return self._attempts(step, self._children)

    def _attempts(self, step, children):
        input = {key: expression.meaning(self._scope) for key, expression in step["input"].items()}
        wanted = step["name"], step.get("agentRef") or step["workflowRef"], input
        for _ in range(1 + step.get("retries", 0)):
            if not children:
                raise CutShort(1)
            child = children.popleft()
            expect("the next sub-run", (child["step"], child["agent"] or child["workflow"], child["input"]), wanted)
            if not (result := self._result(child)).error:
                return result
            if result.error in NOT_RETRIED:
                break
        return result._replace(node=step["name"])

    def _loop(self, loop):
        for _ in range(loop["maxIterations"]):
            if (result := self._attempts(self._steps[loop["do"]], self._children)).error:
                break
            self._scope.steps[loop["do"]] = result.output
            if loop["until"].meaning(self._scope):
                break
        return result

    def _map(self, fan_out):
        items, wants_all = fan_out["over"].meaning(self._scope), fan_out["completion"] == "all"
        started = {}
        while self._children and self._children[0]["step"] == fan_out["do"]:
            started.setdefault(self._children[0]["item"], []).append(self._children.popleft())
        expect("the list of items that started", list(started), list(range(len(items)))[: len(started)])
        results = [self._item(fan_out, items[index], deque(tries)) for index, tries in started.items()]

        by_ending = sorted(started, key=lambda index: self._evidence.ended(started[index][-1]))
        for place, index in enumerate(by_ending):
            if _succeeded(results[index]) != wants_all:  # the first failure of an `all`, or success of an `any`
                self._cancellable |= {started[loser][-1]["id"] for loser in by_ending[place + 1 :]}
                return _or_cut_short(results[index]) if wants_all else Result([results[index].output])
        if len(started) < len(items):
            raise CutShort(len(items) if wants_all and not started else 1)
        return Result([each.output for each in results]) if wants_all else _or_cut_short(results[by_ending[-1]])

    def _item(self, fan_out, item, tries):
        """None if a retry was due and never started."""
        self._scope.item = item
        try:
            result = self._attempts(self._steps[fan_out["do"]], tries)
        except CutShort:
            return None
        expect("the list of an item's further attempts", [each["id"] for each in tries], [])
        return result

    # Agents

    def _agent(self):
        run, results = self._run, None
        if run["agent"] == "stuck":
            return Result(error="timeout")
        for turn in sorted(self._evidence.calls(run)):
            deliveries = self._evidence.calls(run)[turn]
            for body in (each.body for each in deliveries):
                expect("the input that it was sent", body["input"], run["input"])
                expect("the history that it was sent", body.get("history", []), self._history)
                expect("the results that it was sent", _gist(body.get("toolResults")), results)
            match [each.reply for each in deliveries if each.reply]:
                case []:
                    raise CutShort
                case [{"error": error}, *_]:
                    return Result(error=error["type"])
                case [{"output": output}, *_] as replies:  # one for each delivery, and any of them will do here
                    return Result(run["output"] if run["output"] in [each["output"] for each in replies] else output)
                case [{"toolCalls": [{"name": "handoff_to", "arguments": arguments}]}, *_]:
                    if self._transfers < self._evidence.world.teams[run["agent"]]["routing"]["maxTransfers"]:
                        return Result(handed_to=arguments["target_agent"])
                    results = ["refused"]
                case [{"toolCalls": calls}, *_]:
                    results = [self._delegate(index, call["arguments"]) for index, call in enumerate(calls)]
        raise CutShort

    def _delegate(self, index, arguments):
        team = self._evidence.world.teams[self._run["agent"]]
        if index >= team["spawnBudget"]["maxFanOut"]:
            return "refused"
        if not self._children or self._children[0]["input"] != arguments["task"]:
            if self._has_no_room(1):
                return "refused"
            raise CutShort
        child = self._children.popleft()
        seat = next(each for each in team["roster"] if each["name"] == arguments["sub_agent"])
        expect("the delegate", child["agent"] or child["workflow"], seat.get("agentRef") or seat["workflowRef"])
        result = self._result(child)
        return result.error or result.output


def _succeeded(result):
    return result is not None and not result.error


def _or_cut_short(result):
    if result is None:
        raise CutShort(1)
    return result


def _gist(results):
    return results and [
        each["content"] if not each["isError"] else "refused" if each["code"] in REFUSED else each["code"]
        for each in results
    ]

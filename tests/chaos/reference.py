"""The reference interpreter: what the manual says that a run does, as plain sequential code.

It replays one run at a time. Where the run should start a sub-run, it takes the next one that really was started,
insists on the step and the input that it worked out itself, and goes on with that sub-run's result. Every sub-run is
replayed too, down to the agents' ledger, so the whole tree is right by induction. Races (which item of a map won,
when a cancel landed) are settled by the order of the events, and by nothing else. Workflows are in `walk`.
"""

from collections import deque

from tests.chaos import clerk
from tests.chaos.results import UNFINISHED, CutShort, Diverged, Result, expect, has_no_room, result_of
from tests.chaos.walk import Walk

REFUSED = {f"{limit}_exceeded" for limit in ("fan_out", "total_spawns", "spawn_depth", "transfer_cap", "tenant_quota")}
MAX_LOST_WORKERS = 5


def replay_order(evidence, order):
    cancellable = {order.cancelled}
    if order.target == "desk":
        _replay_conversation(evidence, order, cancellable)
    else:
        run = evidence.runs[order.accepted[0]]
        expect("the input", run["input"], order.inputs[0])
        expect("the run that it forks", run["forkedFromRunId"], order.earlier and order.earlier.accepted[0])
        sequels = [each.accepted[0] for each in (order.retry, order.fork) if each and each.accepted]
        expect("the list of its forks", run["forkRunIds"], sequels)
        Replay(evidence, run, cancellable, walk=_walk_of(evidence, order, cancellable)).verify()


def _walk_of(evidence, order, cancellable):
    run = evidence.runs[order.accepted[0]]
    earlier = order.earlier and _walk_of(evidence, order.earlier, set())
    return Walk(evidence, run, cancellable, earlier=earlier, from_step=order.from_step) if run["workflow"] else None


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

    def __init__(self, evidence, run, cancellable, history=(), transfers=0, walk=None):
        self._evidence, self._run, self._cancellable = evidence, run, cancellable
        self._history, self._transfers = list(history), transfers
        self._children = deque(evidence.children(run))
        self._walk = walk or (Walk(evidence, run, cancellable) if run["workflow"] else None)

    def verify(self):
        run, children = self._run, self._evidence.children(self._run)
        try:
            self._compare()
        except Diverged as error:
            raise Diverged(f"in {run['workflow'] or run['agent']} {run['id']}, {error}") from None
        if run["status"] != "succeeded" and self._stopped_from_outside():
            self._cancellable |= {child["id"] for child in children}
        for child in children:
            walk = self._walk and self._walk.below.get(child["id"])
            Replay(self._evidence, child, self._cancellable, walk=walk).verify()

    def _compare(self):
        expected = self._walk.result if self._walk else self._agent_result()
        further = self._walk.children if self._walk else self._children
        expect("the list of further sub-runs", [child["id"] for child in further], [])
        if not self._stopped_from_outside():
            actual = result_of(self._evidence, self._run)
            is_step_failure = self._walk and getattr(expected, "node", None)
            expect("the result", actual if is_step_failure else actual._replace(node=None), expected)

    def _stopped_from_outside(self):
        run = self._run
        if run["status"] == "cancelled" or (run["status"] == "expired" and run["kind"] == "body"):
            expect("the reason to cancel it", run["id"] in self._cancellable or None, True)
            return True
        reasons = [event["data"]["reason"] for event in self._evidence.events(run, "redelivery")]
        lost = reasons.count("worker_lost") >= MAX_LOST_WORKERS
        return lost and result_of(self._evidence, run).error == "platform_error"

    def _agent_result(self):
        try:
            return self._hosted() if "turns" in self._run else self._agent()
        except CutShort:
            return UNFINISHED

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

    def _hosted(self):
        """Each request shows the model the results of all the turns before it, whichever attempt got them."""
        run, plan = self._run, clerk.sheets(self._run["input"]["n"])
        receipts = dict(each for attempt in self._evidence.attempts(run) for each in self._evidence.receipts(attempt))
        replies = []
        for turn, deliveries in sorted(self._evidence.calls(run).items()):
            results = [receipts.get(sheet) for sheets in plan[:turn] for sheet in sheets]
            for each in deliveries:
                expect("what its model was sent", each.body, {"input": run["input"], "results": results})
            replies = [each.reply for each in deliveries]
        match replies:
            case [{"error": error}, *_]:
                return Result(error=error["type"])
            case [{"output": output}, *_]:
                return Result(run["output"] if {"output": run["output"]} in replies else output)
        raise CutShort

    def _delegate(self, index, arguments):
        team = self._evidence.world.teams[self._run["agent"]]
        if index >= team["spawnBudget"]["maxFanOut"]:
            return "refused"
        if not self._children or self._children[0]["input"] != arguments["task"]:
            if self._evidence.world.has_quota or has_no_room(self._evidence, self._run, 1):
                return "refused"
            raise CutShort
        child = self._children.popleft()
        seat = next(each for each in team["roster"] if each["name"] == arguments["sub_agent"])
        expect("the delegate", child["agent"] or child["workflow"], seat.get("agentRef") or seat["workflowRef"])
        result = result_of(self._evidence, child)
        return result.error or result.output


def _gist(results):
    return results and [
        each["content"] if not each["isError"] else "refused" if each["code"] in REFUSED else each["code"]
        for each in results
    ]

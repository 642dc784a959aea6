"""An agent's turns, and carrying out the latest one's calls: approvals, questions, a handoff, MCP, then delegations.

Turns are kept as a log, from which any worker can carry on at any point. An entry is one of these:

- a whole `Turn`, as the agent gave it;
- `{"call": INDEX, …}`, with what has since become of one call of that turn;
- `{"model_call": …}`, for a model's reply that asked for no tool;
- `{"state": …}`, with the `state` of the turn before it, if that is kept apart. It is dropped when the next turn comes
  or the run ends. No other entry is ever changed or dropped.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from ctxmesh import jsontext, limits
from ctxmesh.engine import budgets, checks, ids
from ctxmesh.engine.agents import asking, delegation, revisions, routing
from ctxmesh.engine.agents.invocation import Turn
from ctxmesh.engine.agents.replies import ModelCall, Result, ToolCall, error_result
from ctxmesh.engine.agents.routing import ASK, DELEGATE, HAND_OFF, RouteError
from ctxmesh.engine.outcomes import Ask, Decision, HandOff, Invoke, Outcome, Spawn, fail
from ctxmesh.engine.runs import Run, timestamp
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import ToolPolicy

MAX_RESULT_BYTES = 4 * limits.PAYLOAD_BYTES
"""The most of tools' results that one call to an agent carries."""

HandOffPlanner = Callable[[UnitOfWork, Run, ToolCall], HandOff]
"""Returns what a `handoff_to` call would do, or raises `RouteError`."""


def add(uow: UnitOfWork, run: Run, turn: Turn, state_apart: bool = False) -> None:
    """Log a turn. `state_apart` is only for an agent that is sent nothing but its latest `state`."""
    drop_state(uow, run)
    run.state["turn_entry"] = run.state.get("entries", 0)
    if not state_apart:
        _append(uow, run, turn)
    else:
        _append(uow, run, {**turn, "state": None})
        run.state["state_entry"] = run.state["entries"]
        _append(uow, run, {"state": turn["state"]})
    uow.memo.pop(("turn", run.id), None)


def drop_state(uow: UnitOfWork, run: Run) -> None:
    if (seq := run.state.pop("state_entry", None)) is not None:
        uow.drop_turn_entry(run, seq)


def add_answer(uow: UnitOfWork, run: Run, model_call: ModelCall) -> None:
    """Put a model's last word on record. It is never sent back, so it needs no `echo`."""
    _append(uow, run, {"model_call": {key: value for key, value in model_call.items() if key != "echo"}})


def load(uow: UnitOfWork, run: Run, only_latest: bool) -> list[Turn]:
    if "entries" not in run.state:
        return []
    return replay(uow.turn_entries(run, run.state["turn_entry"] if only_latest else 0))


def _append(uow: UnitOfWork, run: Run, entry: Json) -> None:
    seq = run.state.get("entries", 0)
    uow.append_turn_entry(run, seq, entry)
    run.state["entries"] = seq + 1


def replay(entries: Iterable[Json]) -> list[Turn]:
    turns: list[Turn] = []
    for entry in entries:
        if "calls" in entry:
            turns.append(entry | {"calls": [call.copy() for call in entry["calls"]]})
        elif "call" in entry:
            progress: Json = {key: value for key, value in entry.items() if key != "call"}
            turns[-1]["calls"][entry["call"]].update(progress)
        elif "state" in entry:
            turns[-1]["state"] = entry["state"]
    return turns


class ToolTurn:
    """The latest turn of a run. Its methods note progress on its calls, and log it before they return."""

    def __init__(self, uow: UnitOfWork, run: Run) -> None:
        self._uow, self._run = uow, run
        self._calls = load(uow, run, only_latest=True)[-1]["calls"]
        self._logged = [set(call) for call in self._calls]
        spec = revisions.spec_of(uow, run)
        self._policy = spec.runtime.tool_policy if spec else ToolPolicy()
        self._who_answers = spec and spec.runtime.ask

    @classmethod
    def of(cls, uow: UnitOfWork, run: Run) -> "ToolTurn":
        if ("turn", run.id) not in uow.memo:
            uow.memo["turn", run.id] = cls(uow, run)
        turn: ToolTurn = uow.memo["turn", run.id]
        return turn

    @property
    def current(self) -> ToolCall:
        """The call that a person, or an MCP server, is being asked about."""
        position: int = self._run.state["call"]
        return self._calls[position]

    def carry_on(self, plan_hand_off: HandOffPlanner) -> Outcome | None:
        """Return the next thing to wait for, or None once every call has its result."""
        outcome = self._vet() or self._seek_approval() or self._ask()
        outcome = outcome or self._hand_off(plan_hand_off) or self._use_tool() or self._delegate()
        if outcome is None:
            self._collect_delegations()
        self._log()
        return outcome

    def answered(self, result: Result) -> None:
        self._take_results([self.current], [result])
        self._log()

    def settle(self, results: Mapping[int, Result]) -> None:
        """Give the calls at these positions the results that they got elsewhere."""
        self._take_results([self._calls[index] for index in results], list(results.values()))
        self._log()

    def decided(self, decision: Decision) -> None:
        is_question = self._run.action["kind"] == "input"
        if not is_question:
            self.current["approved"] = decision.approved
        if not decision.approved:
            reason = f" Their reason: {decision.reason}" if decision.reason else ""
            message = f"A person {'declined to answer' if is_question else 'denied'} this call. Do not repeat it."
            self._take_results([self.current], [error_result("cancelled", message + reason)])
        elif is_question:
            self._take_results([self.current], [Result(content=decision.output, isError=False)])
        self._log()

    def _log(self) -> None:
        for index, (call, logged) in enumerate(zip(self._calls, self._logged, strict=True)):
            if progress := {key: value for key, value in call.items() if key not in logged}:
                _append(self._uow, self._run, {"call": index, **progress})
                logged.update(progress)

    def _take_results(self, calls: Sequence[ToolCall], results: Sequence[Result]) -> None:
        uow, run = self._uow, self._run
        screenings = checks.screen(uow, run.agent or "", "toolOutput", [result["content"] for result in results])
        for call, result, screening in zip(calls, results, screenings, strict=True):
            checks.report(uow, run, "toolOutput", screening.hits)
            size = run.state.get("result_bytes", 0) + len(jsontext.dumps(screening.value))
            if screening.blocked:
                message = checks.why_blocked(screening, "tool's output")
                call["result"] = error_result(FailureType.GUARDRAIL_DENIED, message)
            elif size > MAX_RESULT_BYTES:
                limit = limits.in_words(MAX_RESULT_BYTES)
                message = f"The result is left out: with the others it is past the limit of {limit}."
                call["result"] = error_result(FailureType.TOOL_ERROR, message)
            else:
                call["result"], run.state["result_bytes"] = {**result, "content": screening.value}, size

    def _unstarted(self, name: str | None = None) -> list[ToolCall]:
        unstarted = [call for call in self._calls if "result" not in call and "child" not in call]
        return [call for call in unstarted if name in (None, call["name"])]

    def _refuse(self, call: ToolCall, code: str, message: str) -> None:
        routing.refuse(self._uow, self._run, call, RouteError(code, message))

    def _vet(self) -> Outcome | None:
        if self._unstarted() and (spent := budgets.usage_spent(self._uow, self._run)):
            # An agent is told once, so that it can still answer.
            if self._run.state.get("overspent"):
                return fail(FailureType.BUDGET_EXCEEDED, spent.message)
            self._run.state["overspent"] = True
            for call in self._unstarted():
                self._refuse(call, spent.code, f"{spent.message} Answer now, with what you have.")
        built_in = (DELEGATE, HAND_OFF, ASK) if self._who_answers else (DELEGATE, HAND_OFF)
        for call in self._unstarted():
            if call["name"] in self._policy.deny or not ("server" in call or call["name"] in built_in):
                self._refuse(call, "unknown_tool", f"You have no tool {call['name']!r}. Use one on offer.")
            elif not isinstance(call["arguments"], dict):
                self._refuse(call, "invalid_arguments", "The arguments must be a JSON object. Call again.")
            elif "server" in call and not self._uow.catalog.may_run(self._run.user_id):
                message = f"{self._run.username} has lost access, so no tool acts for them. Answer with what you have."
                self._refuse(call, "caller_not_allowed", message)
        return None

    def _seek_approval(self) -> Outcome | None:
        for call in self._unstarted():
            if "approved" not in call and (approval := self._policy.approval_for(call["name"])):
                self._point_at(call)
                about = {"agent": self._run.agent, "tool": call["name"], "arguments": call["arguments"]}
                return Ask({"kind": "tool_approval", "callId": call["id"], "by": approval.by, **about})
        return None

    def _ask(self) -> Outcome | None:
        for call in self._unstarted(ASK):
            if self._who_answers and "server" not in call:
                try:
                    question = asking.question(self._uow, self._run, call, self._who_answers)
                except RouteError as error:
                    routing.refuse(self._uow, self._run, call, error)
                else:
                    self._point_at(call)
                    return question
        return None

    def _hand_off(self, plan: HandOffPlanner) -> Outcome | None:
        alone = all(call["name"] == HAND_OFF for call in self._calls)
        chosen: HandOff | None = None
        for call in self._unstarted(HAND_OFF):
            try:
                hand_off = plan(self._uow, self._run, call)
                if not alone:
                    message = "A handoff must be the only call of its turn. The others ran; you may hand off now."
                    raise RouteError("transfer_not_alone", message, hand_off.successor.agent)
                if chosen:
                    message = f"{chosen.successor.agent} has the conversation."
                    raise RouteError("transfer_already_chosen", message, hand_off.successor.agent)
                chosen = hand_off
                call["result"] = Result(content=f"{chosen.successor.agent} has the conversation.", isError=False)
            except RouteError as error:
                routing.refuse(self._uow, self._run, call, error)
        return chosen

    def _use_tool(self) -> Outcome | None:
        for call in self._unstarted():
            if "server" in call:
                self._point_at(call)
                self._run.state["phase"] = "tool"
                call.setdefault("key", f"{self._run.id}:{self._run.state['turn']}:{self._run.state['call']}")
                return Invoke()
        return None

    def _delegate(self) -> Outcome | None:
        calls = self._unstarted(DELEGATE)
        children = delegation.start(self._uow, self._run, calls) if calls else []
        return Spawn(children) if children else None

    def _collect_delegations(self) -> None:
        calls = [call for call in self._calls if "result" not in call]
        children = [self._uow.get(ids.child_id(self._run.id, call["child"])) for call in calls]
        self._take_results(calls, [delegation.result(self._uow, child) for child in children])
        for call, child in zip(calls, children, strict=True):
            call["finished_at"] = timestamp(child.finished_at)

    def _point_at(self, call: ToolCall) -> None:
        self._run.state["call"] = next(index for index, each in enumerate(self._calls) if each is call)

"""Carrying out the tool calls of one turn: approvals, a handoff, MCP calls one by one, then delegations together.

Each call's progress is noted on the call itself, in the run's `memory`, so any worker can carry on from any point.
"""

from collections.abc import Callable

from apps.agents import delegation, routing, screening
from apps.agents.invocation import Turn
from apps.agents.replies import Result, ToolCall, error_result
from apps.agents.routing import DELEGATE, HAND_OFF, Refused
from apps.runs.engine import budgets
from apps.runs.engine.outcomes import Ask, Call, Decision, Draft, HandOff, Outcome, Spawn, fail
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh import jsontext, limits
from ctxmesh.failures import FailureType
from ctxmesh.specs.agent import AgentSpec, ToolPolicy

RESULT_BYTES = 4 * limits.PAYLOAD_BYTES
"""The most of tools' results that one call to an agent carries."""

Successor = Callable[[Tree, Run, ToolCall], Draft]
"""The run that a `handoff_to` call would start. Raises `Refused`."""


def turns_of(tree: Tree, run: Run) -> list[Turn]:
    turns: list[Turn] = tree.read(run.id, "memory") if run.state.get("remembers") else []
    return turns


def remember(tree: Tree, run: Run, turns: list[Turn]) -> None:
    run.state["remembers"] = True
    tree.write(run, "memory", turns)


class ToolTurn:
    def __init__(self, tree: Tree, run: Run) -> None:
        self._tree, self._run = tree, run
        self._turns = turns_of(tree, run)
        self._calls = self._turns[-1]["calls"]
        spec = tree.catalog.get(AgentSpec, run.agent or "")
        self._policy = spec.runtime.tool_policy if spec else ToolPolicy()

    def carry_on(self, successor: Successor) -> Outcome | None:
        """The next thing to wait for. None once every call has its result."""
        outcome = self._vet() or self._ask() or self._hand_off(successor) or self._use_tool() or self._delegate()
        if outcome is None:
            for call in self._calls:
                if "result" not in call:
                    self.answer(call, delegation.result(self._tree, self._run, call))
        self.save()
        return outcome

    def answer(self, call: ToolCall, result: Result) -> None:
        result, state = screening.tool_result(self._tree, self._run, result), self._run.state
        size = state.get("result_bytes", 0) + len(jsontext.dumps(result["content"]))
        if size > RESULT_BYTES:
            message = (
                f"The result is left out: with the others it is past the limit of {limits.in_words(RESULT_BYTES)}."
            )
            call["result"] = error_result(FailureType.TOOL_ERROR, message)
        else:
            call["result"], state["result_bytes"] = result, size

    def save(self) -> None:
        remember(self._tree, self._run, self._turns)

    @property
    def current(self) -> ToolCall:
        """The call that a person, or an MCP server, is being asked about."""
        position: int = self._run.state["call"]
        return self._calls[position]

    def decided(self, decision: Decision) -> None:
        self.current["approved"] = decision.approved
        if not decision.approved:
            reason = f" Their reason: {decision.reason}" if decision.reason else ""
            self.answer(
                self.current, error_result("cancelled", f"A person denied this call. Do not repeat it.{reason}")
            )

    def _open(self, name: str | None = None) -> list[ToolCall]:
        unstarted = [call for call in self._calls if "result" not in call and "child" not in call]
        return [call for call in unstarted if name in (None, call["name"])]

    def _refuse(self, call: ToolCall, refused: Refused) -> None:
        routing.refuse(self._tree, self._run, call, refused)

    def _vet(self) -> Outcome | None:
        if self._open() and (spent := budgets.tokens_spent(self._tree, self._run)):
            # An agent is told once, so that it can still answer.
            if self._run.state.get("overspent"):
                return fail(FailureType.BUDGET_EXCEEDED, spent.message)
            self._run.state["overspent"] = True
            for call in self._open():
                self._refuse(call, Refused(spent.code, f"{spent.message} Answer now, with what you have."))
        for call in self._open():
            if call["name"] in self._policy.deny or not ("server" in call or call["name"] in (DELEGATE, HAND_OFF)):
                self._refuse(call, Refused("unknown_tool", f"You have no tool {call['name']!r}. Use one on offer."))
            elif not isinstance(call["arguments"], dict):
                self._refuse(call, Refused("invalid_arguments", "The arguments must be a JSON object. Call again."))
            elif "server" in call and not self._tree.catalog.may_run(self._run.user_id):
                message = f"{self._run.username} has lost access, so no tool acts for them. Answer with what you have."
                self._refuse(call, Refused("caller_not_allowed", message))
        return None

    def _ask(self) -> Outcome | None:
        for call in self._open():
            if "approved" not in call and (approval := self._policy.approval_for(call["name"])):
                self._point_at(call)
                about = {"agent": self._run.agent, "tool": call["name"], "arguments": call["arguments"]}
                return Ask({"kind": "tool_approval", "callId": call["id"], "by": approval.by, **about})
        return None

    def _hand_off(self, successor: Successor) -> Outcome | None:
        alone = all(call["name"] == HAND_OFF for call in self._calls)
        chosen: Draft | None = None
        for call in self._open(HAND_OFF):
            try:
                draft = successor(self._tree, self._run, call)
                if not alone:
                    message = "A handoff must be the only call of its turn. The others ran; you may hand off now."
                    raise Refused("transfer_not_alone", message, draft.agent)
                if chosen:
                    raise Refused("transfer_already_chosen", f"{chosen.agent} has the conversation.", draft.agent)
                chosen = draft
            except Refused as refused:
                self._refuse(call, refused)
        return HandOff(chosen) if chosen else None

    def _use_tool(self) -> Outcome | None:
        for call in self._open():
            if "server" in call:
                self._point_at(call)
                self._run.state["phase"] = "tool"
                return Call()
        return None

    def _delegate(self) -> Outcome | None:
        calls = self._open(DELEGATE)
        children = delegation.start(self._tree, self._run, calls) if calls else []
        return Spawn(children) if children else None

    def _point_at(self, call: ToolCall) -> None:
        self._run.state["call"] = next(index for index, each in enumerate(self._calls) if each is call)

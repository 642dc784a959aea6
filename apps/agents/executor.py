"""An agent's run: a call, the tools that it asks for, the next call, and so on until it answers.

`state` holds the `turn` and a `phase`: `call` (the agent is, or is to be, called), `late` (it will post its answer),
`tools` (the turn's calls are being carried out) or `tool` (one of them is with an MCP server). While a call is being
delivered again, it also holds the keys of `_REDELIVERY`.
"""

import asyncio
import random
from datetime import UTC, datetime
from typing import Any

from apps.agents import delegation, drivers, screening, toolturn
from apps.agents.circuits import Circuits
from apps.agents.invocation import Invocation, Turn
from apps.agents.replies import (
    Done,
    Failed,
    Later,
    Outage,
    Pending,
    TimedOut,
    ToolCall,
    ToolCalls,
    ToolOutput,
    error_result,
)
from apps.agents.routing import Refused
from apps.agents.screening import Judged
from apps.agents.toolturn import ToolTurn
from apps.runs.engine import budgets
from apps.runs.engine.executors import Executor, Work
from apps.runs.engine.outcomes import Call, Decision, Draft, Fail, Finish, Outcome, Proceed, Wait, expired, fail
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh import access, outages
from ctxmesh.failures import FailureType, Status, WaitReason
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec

MIN_PAUSE = 0.05
_REDELIVERY = (
    "busy",  # the call keeps its deadline from one delivery to the next
    "outages",  # how many deliveries in a row have met one
    "gives_up",  # when the agent's unavailableSeconds end
    "cause",  # what the last delivery met
)
_circuits = Circuits()


def call_key(run: Run) -> str:
    tool = f":{run.state['call']}" if run.state["phase"] == "tool" else ""
    return f"{run.id}:{run.state['turn']}{tool}"


def open_call(run: Run) -> str | None:
    """The key of the call that the agent has been given and has not answered."""
    return call_key(run) if not run.is_final and run.state.get("phase") in ("call", "late") else None


class AgentExecutor(Executor):
    # What a conversation's turn or a planner does differently.

    checks_output = True

    def history(self, tree: Tree, run: Run) -> list[Json]:
        return []

    def tools(self, tree: Tree, run: Run) -> list[Json]:
        return delegation.offer(tree.catalog, run)

    def extras(self, tree: Tree, run: Run) -> dict[str, Json]:
        return {}

    def output_schema(self, tree: Tree, run: Run, spec: AgentSpec) -> Json:
        pinned = tree.read(run.id, "output_schema")
        return spec.runtime.output_schema if pinned is None else pinned

    def successor(self, tree: Tree, run: Run, call: ToolCall) -> Draft:
        raise Refused("handoff_not_available", "Only a conversation's active agent can hand it off. Answer yourself.")

    def finish(self, tree: Tree, run: Run, output: Json) -> Outcome:
        return Finish(output)

    # The engine's questions.

    def advance(self, tree: Tree, run: Run) -> Outcome:
        if run.state.get("phase") == "tools":
            return ToolTurn(tree, run).carry_on(self.successor) or self.next_turn(tree, run)
        return Call(until=_until(run) if run.state.get("busy") else None)

    def begin(self, tree: Tree, run: Run) -> Work | Outcome:
        agent, state = run.agent or "", run.state
        guardrails = tree.catalog.guardrails(agent)
        input = guardrails.screen(tree.read(run.id, "input"), "input")
        if not state:
            screening.report(tree, run, "input", input.hits)
        if input.blocked:
            return fail(FailureType.GUARDRAIL_DENIED, screening.why_blocked(input, "input"))
        if obstacle := _obstacle(tree, run):
            return obstacle
        spec = tree.catalog.all(AgentSpec)[agent]
        state.setdefault("turn", 1)
        state.setdefault("phase", "call")
        if not state.get("busy"):  # a call that is delivered again after a crash gets all of its time again
            state["until"] = tree.now.timestamp() + spec.timeout_seconds
        call = self._invocation(tree, run, spec, input.value)
        driver, tool = drivers.of(call), ToolTurn(tree, run).current if state["phase"] == "tool" else None
        schema = call.output_schema if self.checks_output else None

        circuit = None if tool else f"{run.namespace}/{agent}"
        is_last_try = state.get("gives_up", tree.now.timestamp() + spec.unavailable_seconds) <= tree.now.timestamp()
        if circuit and not is_last_try and (outage := _circuits.hold_back(circuit)):
            return lambda: asyncio.sleep(0, Judged(outage))

        async def exchange(started: drivers.Exchange) -> Judged:
            judged = screening.judge(await drivers.within_deadline(call, started), guardrails, schema)
            if circuit:
                _circuits.record(circuit, judged.reply)
            return judged

        return lambda: exchange(driver.use_tool(call, tool) if tool else driver.invoke(call))

    def answered(self, tree: Tree, run: Run, answer: Any) -> Outcome:
        assert isinstance(answer, Judged)
        reply, state = answer.reply, run.state
        screening.report(tree, run, "output", answer.hits)
        if reply.input_tokens or reply.output_tokens:
            budgets.add_usage(tree, run, reply.input_tokens, reply.output_tokens)
        if isinstance(reply, Outage):
            return _deliver_again(tree, run, reply)
        cause = state.get("cause")
        for key in _REDELIVERY:
            state.pop(key, None)
        match reply:
            case Done(output):
                return self.finish(tree, run, output)
            case ToolCalls(calls, agent_state):
                # Copies: progress is noted on them, and after a rollback the same answer is recorded again.
                self.note_turn(tree, run, Turn(state=agent_state, calls=[call.copy() for call in calls]))
                return self.advance(tree, run)
            case ToolOutput() | TimedOut() if state["phase"] == "tool":
                late = error_result(FailureType.TIMEOUT, "The tool did not answer in time.")
                turn = ToolTurn(tree, run)
                turn.answer(turn.current, getattr(reply, "result", late))
                turn.save()
                state["phase"] = "tools"
                return self.advance(tree, run)
            case Later():
                state["phase"] = "late"
                return Wait(_until(run))
            case Pending(message, seconds):
                state.update(busy=True, cause=message)
                return Call(max(MIN_PAUSE, seconds), _until(run), WaitReason.REMOTE_TASK.because(message))
            case Failed(message, type):
                return fail(type, message)
        return expired(" ".join(filter(None, [f"{run.agent} did not answer in time.", cause])))

    def child_ended(self, tree: Tree, run: Run, child: Run) -> Outcome:
        delegation.settle(tree, run, child.status == Status.SUCCEEDED)
        return Wait() if run.open_children else Proceed()

    def decided(self, tree: Tree, run: Run, decision: Decision) -> Outcome:
        turn = ToolTurn(tree, run)
        turn.decided(decision)
        turn.save()
        return Proceed()

    def ended(self, tree: Tree, run: Run) -> None:
        if run.state.get("reserved"):
            delegation.settle(tree, run, succeeded=False, count=run.state["reserved"])
        if run.state.pop("remembers", False):
            tree.write(run, "memory", None)

    # Steps.

    def note_turn(self, tree: Tree, run: Run, turn: Turn) -> None:
        spec = tree.catalog.get(AgentSpec, run.agent or "")
        earlier = toolturn.turns_of(tree, run) if spec and spec.model else []
        if not earlier:
            run.state.pop("result_bytes", None)
        toolturn.remember(tree, run, [*earlier, turn])
        run.state["phase"] = "tools"

    def next_turn(self, tree: Tree, run: Run) -> Outcome:
        run.state.update(turn=run.state["turn"] + 1, phase="call")
        spec = tree.catalog.get(AgentSpec, run.agent or "")
        if spec and run.state["turn"] > spec.max_turns:
            return fail(FailureType.BUDGET_EXCEEDED, f"{run.agent} gave no answer in its maxTurns of {spec.max_turns}.")
        return Call()

    def _invocation(self, tree: Tree, run: Run, spec: AgentSpec, input: Json) -> Invocation:
        agent = run.agent or ""
        history = [] if spec.external else self.history(tree, run)
        return Invocation(
            run,
            agent,
            spec,
            tree.catalog,
            key=call_key(run),
            until=run.state["until"],
            input=input,
            output_schema=self.output_schema(tree, run, spec),
            checks_output=self.checks_output,
            history=screening.history(tree.catalog.guardrails(agent), history),
            tools=[tool for tool in self.tools(tree, run) if tool["name"] not in spec.runtime.tool_policy.deny],
            turns=toolturn.turns_of(tree, run),
            extras=self.extras(tree, run),
        )


def _obstacle(tree: Tree, run: Run) -> Fail | None:
    """Why, by today's resources, the agent may not be called."""
    catalog, agent = tree.catalog, run.agent or ""
    spec, callee, path = catalog.get(AgentSpec, agent), catalog.party(agent), run.brief.get("path")
    if spec is None or callee is None:
        return fail(FailureType.PLATFORM_ERROR, f"The agent {agent!r} no longer exists.")
    if "registry" in run.brief and catalog.registry_of(agent) != run.brief["registry"]:
        message = f"cross_registry_denied: {agent!r} is no longer a member of {run.brief['registry']!r}."
        return fail(FailureType.PLATFORM_ERROR, message)
    if path and (denial := access.check_call(catalog.party(path[-1]) or access.Party(id=path[-1]), callee)):
        return fail(FailureType.PLATFORM_ERROR, f"{denial.code}: {denial.message}")
    if fault := catalog.fault(AgentSpec, agent):
        return fail(FailureType.PLATFORM_ERROR, f"The agent {agent!r} is unsound: {fault}")
    if not spec.model and not catalog.endpoint(agent):
        return fail(FailureType.PLATFORM_ERROR, f"The agent {agent!r} has no endpoint.")
    if not run.state and (spent := budgets.tokens_spent(tree, run)):
        return fail(FailureType.BUDGET_EXCEEDED, spent.message)
    return None


def _deliver_again(tree: Tree, run: Run, outage: Outage) -> Outcome:
    state, now = run.state, tree.now.timestamp()
    failures = state["outages"] = state.get("outages", 0) + 1
    if outage.retry_after is None:
        pause = outages.backoff(failures, 0.4, 24 if outage.busy else 8, random.random())
    else:  # a `Retry-After` of 0, again and again, must not make a tight loop
        pause = max(outage.retry_after, outages.backoff(failures, MIN_PAUSE, 1, random.random()))
    if outage.busy:
        state["busy"], reason, ends = True, WaitReason.AGENT_BUSY, state["until"]
    else:
        spec = tree.catalog.get(AgentSpec, run.agent or "")
        seconds = spec.unavailable_seconds if spec else 0
        reason, ends = WaitReason.AGENT_UNAVAILABLE, state.setdefault("gives_up", now + seconds)
        if ends <= now and outage.attempted:
            waited = f"{run.agent} was unavailable for {seconds:,} s (unavailableSeconds). " if seconds else ""
            return fail(FailureType.AGENT_ERROR, waited + outage.message)
    state["cause"] = outage.message
    if outage.attempted:
        tree.emit(run, "redelivery", reason.because(outage.message))
    delay = max(MIN_PAUSE, min(pause, ends - now))
    return Call(delay, _until(run) if state.get("busy") else None, reason.because(outage.message))


def _until(run: Run) -> datetime:
    return datetime.fromtimestamp(run.state["until"], UTC)

"""An agent's run: a call, the tools that it asks for, the next call, and so on until it answers.

`state` holds the `turn` and a `phase`: `call` (the agent is, or is to be, called), `late` (it will post its answer),
`tools` (the turn's calls are being carried out) or `tool` (one of them is with an MCP server). While a call is being
delivered again, it also holds the keys of `_REDELIVERY`. A hosted agent's holds its MCP `sessions`, and an A2A
agent's `has_task` once its server has begun one.
"""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from ctxmesh import access, jsontext, outages
from ctxmesh.engine import budgets, checks, transitions
from ctxmesh.engine.agent_requests import context_of
from ctxmesh.engine.agents import asking, delegation, retries, revisions, tool_names, turns
from ctxmesh.engine.agents.invocation import Invocation, ReplyCheck, Screened, Turn
from ctxmesh.engine.agents.replies import (
    Done,
    Failed,
    Later,
    Outage,
    Pending,
    Reply,
    TimedOut,
    ToolCall,
    ToolCalls,
    ToolOutput,
    error_result,
)
from ctxmesh.engine.agents.routing import RouteError
from ctxmesh.engine.agents.turns import ToolTurn
from ctxmesh.engine.effects import Work
from ctxmesh.engine.outcomes import Decision, Fail, Finish, HandOff, Invoke, Outcome, Proceed, Wait, expired, fail
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import Executor, NewerVersion, UnitOfWork
from ctxmesh.errors import Refusal
from ctxmesh.failures import FailureType, Status, WaitReason
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.guardrail import GuardrailPolicySpec
from ctxmesh.specs.modelroute import ModelRouteSpec
from ctxmesh.specs.registry import RegistrySpec
from ctxmesh.specs.team import TeamSpec

MIN_PAUSE = 0.05
MAX_INLINE_STATE_BYTES = 1024
_TOOL_IS_LATE = "The tool did not answer in time, but may have had its effect. Check before you call it again."
_REDELIVERY = (
    "busy",  # the call keeps its deadline from one delivery to the next
    "outages",  # how many deliveries in a row have met one
    "gives_up",  # when the agent's unavailableSeconds end
    "cause",  # what the last delivery met
)


class AgentExecutor(Executor):
    # What a conversation's turn or a planner does differently.

    checks_output = True

    def history(self, uow: UnitOfWork, run: Run) -> list[Json]:
        return []

    def tools(self, uow: UnitOfWork, run: Run) -> list[Json]:
        return [*delegation.offer(uow.catalog, run), *asking.offer(revisions.spec_of(uow, run))]

    def extras(self, uow: UnitOfWork, run: Run) -> dict[str, Json]:
        return {}

    def output_schema(self, uow: UnitOfWork, run: Run, spec: AgentSpec) -> Json:
        pinned = uow.payload(run.id, "output_schema")
        return spec.runtime.output_schema if pinned is None else pinned

    def keeps_apart(self, state: Json) -> bool:
        """Tell whether an agent's `state` goes once it has been used. A large one tends to hold all earlier ones."""
        return len(jsontext.dumps(state)) > MAX_INLINE_STATE_BYTES

    def hand_off(self, uow: UnitOfWork, run: Run, call: ToolCall) -> HandOff:
        message = "Only a conversation's active agent can hand it off. Answer yourself."
        raise RouteError("handoff_not_available", message)

    def finish(self, uow: UnitOfWork, run: Run, output: Json) -> Outcome:
        return Finish(output)

    # The engine's questions.

    def require_readable(self, uow: UnitOfWork, run: Run) -> None:
        if not (unreadable := uow.catalog.unreadable):
            return
        spec, context = revisions.spec_of(uow, run), context_of(run)
        needed = {
            (AgentSpec, run.agent),
            (RegistrySpec, context.get("registry")),
            (TeamSpec, context["member"]["team"] if "member" in context else None),
            (GuardrailPolicySpec, spec and spec.guardrail_policy_ref),
            (ModelRouteSpec, spec and spec.model and spec.model.route_ref),
        }
        if not unreadable.isdisjoint(needed):
            raise NewerVersion(f"A resource that {run.agent} needs cannot be read.")

    def advance(self, uow: UnitOfWork, run: Run) -> Outcome:
        if run.state.get("phase") == "tools":
            self.require_readable(uow, run)  # or the calls would be held to no tool policy
            return ToolTurn.of(uow, run).carry_on(self.hand_off) or self.next_turn(uow, run)
        return Invoke(until=_expiry(run))

    def begin(self, uow: UnitOfWork, run: Run) -> Work | Outcome:
        agent, state, now = run.agent or "", run.state, uow.now.timestamp()
        input = None
        if state.get("phase") != "tool":
            [screening] = checks.screen(uow, agent, "input", [uow.payload(run.id, "input")])
            if not state:
                checks.report(uow, run, "input", screening.hits)
            if screening.blocked:
                return fail(FailureType.GUARDRAIL_DENIED, checks.why_blocked(screening, "input"))
            input = screening.value
        if obstacle := _obstacle(uow, run):
            return obstacle
        spec = revisions.choose(uow, run)
        if not state and not spec.model and (error := self._review_policy(uow, run, spec)):
            return fail(FailureType.PLATFORM_ERROR, error)
        if not state and spec.model and retries.carry_on(uow, run):
            state.update(turn=0, phase="tools")  # its own turns, which maxTurns bounds, count from 1
            return Proceed()
        state.setdefault("turn", 1)
        state.setdefault("phase", "call")
        if not state.get("busy"):  # a call that is delivered again after a crash gets all of its time again
            state["until"] = now + spec.timeout_seconds
        call = Invocation(run, agent, spec, uow.catalog, call_key(run), state["until"])
        if state["phase"] == "tool":
            tool = ToolTurn.of(uow, run).current
            return replace(call, tool=tool, key=tool.get("key", call.key))
        return replace(
            call,
            input=input,
            output_schema=self.output_schema(uow, run, spec),
            checks_output=self.checks_output,
            history=[] if spec.external else _screen_history(uow, agent, self.history(uow, run)),
            tools=[tool for tool in self.tools(uow, run) if tool["name"] not in spec.runtime.tool_policy.deny],
            turns=turns.load(uow, run, only_latest=not spec.model),
            extras=self.extras(uow, run),
            needs_price=bool(spec.model) and budgets.limits_cost(uow, run),
            is_last_try=state.get("gives_up", now + spec.unavailable_seconds) <= now,
        )

    def answered(self, uow: UnitOfWork, run: Run, answer: Any) -> Outcome:
        assert isinstance(answer, Screened)
        reply, state = answer.reply, run.state
        checks.report(uow, run, "output", answer.hits)
        budgets.add_usage(uow, run, reply.usage)
        for event, data in reply.events:
            uow.emit(run, event, data)
        if reply.sessions:
            state["sessions"] = {**state.get("sessions", {}), **reply.sessions}
        if reply.model_call and not isinstance(reply, ToolCalls):
            turns.add_answer(uow, run, reply.model_call)
        if isinstance(reply, Outage):
            if reply.usage and (spent := budgets.usage_spent(uow, run)):
                return fail(FailureType.BUDGET_EXCEEDED, spent.message)
            outcome = _deliver_again(uow, run, reply)
            if not (isinstance(outcome, Fail) and state["phase"] == "tool"):
                return outcome
            reply = ToolOutput(error_result(outcome.failure.type, outcome.failure.message))
        cause = state.get("cause")
        for key in _REDELIVERY:
            state.pop(key, None)
        match reply:
            case Done(output):
                return self.finish(uow, run, output)
            case ToolCalls(calls, agent_state):
                turn = Turn(state=agent_state, calls=calls)
                self.add_turn(uow, run, {**turn, "model_call": reply.model_call} if reply.model_call else turn)
                return Proceed() if uow.catalog.unreadable else self.advance(uow, run)  # the turn is kept either way
            case ToolOutput() | TimedOut() if state["phase"] == "tool":
                self.require_readable(uow, run)  # or the result would pass no guardrail
                late = error_result(FailureType.TIMEOUT, f"{_TOOL_IS_LATE} {cause or ''}".rstrip())
                ToolTurn.of(uow, run).answered(reply.result if isinstance(reply, ToolOutput) else late)
                state["phase"] = "tools"
                return self.advance(uow, run)
            case Later():
                state["phase"] = "late"
                return Wait(_until(run))
            case Pending(message, seconds):
                state.update(busy=True, cause=message, has_task=True)
                return Invoke(max(MIN_PAUSE, seconds), _until(run), WaitReason.REMOTE_TASK.because(message))
            case Failed(message, type):
                return fail(type, message)
        return expired(" ".join(filter(None, [f"{run.agent} did not answer in time.", cause])))

    def child_ended(self, uow: UnitOfWork, run: Run, child: Run) -> Outcome:
        delegation.release(uow, run, child.status == Status.SUCCEEDED)
        return Wait() if run.open_children else Proceed()

    def decided(self, uow: UnitOfWork, run: Run, decision: Decision) -> Outcome:
        ToolTurn.of(uow, run).decided(decision)
        return Proceed()

    def ended(self, uow: UnitOfWork, run: Run) -> None:
        turns.drop_state(uow, run)
        if run.state.get("reserved"):
            delegation.release(uow, run, succeeded=False, count=run.state["reserved"])

    # From one turn to the next.

    def add_turn(self, uow: UnitOfWork, run: Run, turn: Turn) -> None:
        spec = revisions.spec_of(uow, run)
        if not (spec and spec.model):  # it is sent only its latest turn's results
            run.state.pop("result_bytes", None)
        turns.add(uow, run, turn, state_apart=bool(spec and not spec.model) and self.keeps_apart(turn["state"]))
        run.state["phase"] = "tools"

    def next_turn(self, uow: UnitOfWork, run: Run) -> Outcome:
        run.state.update(turn=run.state["turn"] + 1, phase="call")
        spec = revisions.spec_of(uow, run)
        if spec and run.state["turn"] > spec.max_turns:
            return fail(FailureType.BUDGET_EXCEEDED, f"{run.agent} gave no answer in its maxTurns of {spec.max_turns}.")
        return Invoke()

    def _review_policy(self, uow: UnitOfWork, run: Run, spec: AgentSpec) -> str | None:
        """Hold the tool policy against the built-in tools. A hosted agent's is reviewed once its tools are listed."""
        policy = spec.runtime.tool_policy
        if not (policy.deny or policy.require_approval):
            return None
        review = tool_names.review(policy, [tool["name"] for tool in self.tools(uow, run)])
        for event, data in review.events:
            uow.emit(run, event, data)
        return review.error


def call_key(run: Run) -> str:
    tool = f":{run.state['call']}" if run.state["phase"] == "tool" else ""
    return f"{run.id}:{run.state['turn']}{tool}"


def open_call(run: Run) -> str | None:
    """Return the key of the call that the agent has been given and has not answered, if there is one."""
    return call_key(run) if not run.is_final and run.state.get("phase") in ("call", "late") else None


def answer_late(uow: UnitOfWork, run: Run, key: str, reply: Reply) -> None:
    """Take the answer that an agent posts after replying 202.

    It may come before the 202 is recorded. The run then moves on, and the worker finds nothing left to record.
    """
    executor, spec = uow.env.executors[run.executor], revisions.spec_of(uow, run)
    executor.require_readable(uow, run)
    if key != open_call(run) or spec is None or not isinstance(executor, AgentExecutor):
        raise Refusal(409, "call_closed", f"The call is no longer open: the run is {run.status}.")
    schema = executor.output_schema(uow, run, spec) if executor.checks_output else None
    check = ReplyCheck(uow.catalog.guardrails(run.agent or ""), schema)
    if check.is_cheap(reply):
        transitions.record(uow, run, check.apply(reply))
    else:
        transitions.record(uow, run, uow.off_lock((key, uow.catalog.revision), lambda: check.apply(reply)))


def _screen_history(uow: UnitOfWork, agent: str, messages: list[Json]) -> list[Json]:
    """Screen the history as input. A message that would be blocked is left out, or it would block every later turn."""
    screenings = checks.screen(uow, agent, "input", [message["content"] for message in messages])
    pairs = zip(messages, screenings, strict=True)
    return [{**message, "content": screening.value} for message, screening in pairs if not screening.blocked]


def _obstacle(uow: UnitOfWork, run: Run) -> Fail | None:
    """Say why, by today's resources, the agent may not be called, if it may not."""
    catalog, agent = uow.catalog, run.agent or ""
    spec, callee, path = catalog.get(AgentSpec, agent), catalog.party(agent), run.context.get("path")
    if spec is None or callee is None:
        return fail(FailureType.PLATFORM_ERROR, f"The agent {agent!r} no longer exists.")
    if "registry" in run.context and catalog.registry_of(agent) != run.context["registry"]:
        message = f"cross_registry_denied: {agent!r} is no longer a member of {run.context['registry']!r}."
        return fail(FailureType.PLATFORM_ERROR, message)
    if path and (denial := access.check_call(catalog.party(path[-1]) or access.Party(id=path[-1]), callee)):
        return fail(FailureType.PLATFORM_ERROR, f"{denial.code}: {denial.message}")
    if fault := catalog.fault(AgentSpec, agent):
        return fail(FailureType.PLATFORM_ERROR, f"The agent {agent!r} is unsound: {fault}")
    if not spec.model and not catalog.endpoint(agent):
        return fail(FailureType.PLATFORM_ERROR, f"The agent {agent!r} has no endpoint.")
    if not run.state and (spent := budgets.usage_spent(uow, run)):
        return fail(FailureType.BUDGET_EXCEEDED, spent.message)
    return None


def _deliver_again(uow: UnitOfWork, run: Run, outage: Outage) -> Outcome:
    state, now, jitter = run.state, uow.now.timestamp(), uow.env.random.random()
    failures = state["outages"] = state.get("outages", 0) + 1
    if outage.retry_after is None:
        pause = outages.backoff(failures, 0.4, 24 if outage.busy else 8, jitter)
    else:  # a `Retry-After` of 0, again and again, must not make a tight loop
        pause = max(outage.retry_after, outages.backoff(failures, MIN_PAUSE, 1, jitter))
    if outage.busy:
        state.pop("gives_up", None)  # the agent was reached
        state["busy"], reason, ends = True, WaitReason.AGENT_BUSY, state["until"]
        if ends <= now and state["phase"] == "tool":
            return expired(f"The tool did not answer in time. {outage.message}")
    else:
        spec = revisions.spec_of(uow, run)
        seconds = spec.unavailable_seconds if spec else 0
        reason, ends = WaitReason.AGENT_UNAVAILABLE, state.setdefault("gives_up", now + seconds)
        if ends <= now and outage.attempted:
            who = "A server of its tools" if outage.type == FailureType.TOOL_ERROR else run.agent
            waited = f"{who} was unavailable for {seconds:,} s (unavailableSeconds). " if seconds else ""
            return fail(outage.type, waited + outage.message)
    state["cause"] = outage.message
    if outage.attempted:
        uow.emit(run, "redelivery", reason.because(outage.message))
    delay = max(MIN_PAUSE, min(pause, ends - now))
    return Invoke(delay, _expiry(run), reason.because(outage.message))


def _expiry(run: Run) -> datetime | None:
    """Return when a run that waits for a busy server expires. A tool that is late only gives an error result."""
    return _until(run) if run.state.get("busy") and run.state["phase"] != "tool" else None


def _until(run: Run) -> datetime:
    return datetime.fromtimestamp(run.state["until"], UTC)

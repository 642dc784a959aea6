"""The root runs that answer a conversation's messages. One answers at a time; later ones are held, with no agent."""

from dataclasses import replace
from typing import Literal
from uuid import UUID

from ctxmesh import limits
from ctxmesh.engine import control, preconditions, transitions
from ctxmesh.engine.agent_requests import TeamMemberRef
from ctxmesh.engine.agents.executor import AgentExecutor
from ctxmesh.engine.agents.replies import ToolCall
from ctxmesh.engine.control import StartRequest
from ctxmesh.engine.conversations import handoff
from ctxmesh.engine.conversations.state import (
    EXECUTOR,
    Conversation,
    ConversationStore,
    Message,
    Principal,
    as_history,
    context_of,
    speaking,
)
from ctxmesh.engine.outcomes import HandOff, RunRequest, cancelled
from ctxmesh.engine.runs import Run, homed
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.errors import Refusal
from ctxmesh.failures import Status, WaitReason
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamSpec

IfBusy = Literal["enqueue", "reject", "interrupt"]


def new_conversation(id: UUID, catalog: Catalog, caller: Caller, agent: str | None, team: str | None) -> Conversation:
    agent = _first_speaker(catalog, caller, agent, team)
    team = team or catalog.team_supervised_by(agent)
    return Conversation(id, catalog.namespace, caller.user_id, caller.username, list(caller.scopes), team, agent, agent)


def _first_speaker(catalog: Catalog, caller: Caller, agent: str | None, team: str | None) -> str:
    agent = preconditions.first_agent(catalog, caller, agent, team)
    if catalog.all(AgentSpec)[agent].external:
        raise Refusal(422, "external_target", f"{agent!r} is external: it takes delegations, not conversations.")
    return agent


class TurnExecutor(AgentExecutor):
    """An agent's run with a history, and the means to hand off."""

    def __init__(self, store: ConversationStore, history_messages: int = 100) -> None:
        self._store, self._history_messages = store, history_messages

    def send(self, uow: UnitOfWork, terms: StartRequest, input: Json, if_busy: IfBusy = "enqueue") -> Run:
        """Take a user's message, and return the run that will answer it."""
        conversation, caller = self._conversation(uow), terms.caller
        if conversation.team and uow.catalog.get(TeamSpec, conversation.team):
            preconditions.require_still_open(uow.catalog, caller, conversation.team)
        else:
            _first_speaker(uow.catalog, caller, conversation.active_agent, team=None)
        if conversation.current_run_id and if_busy == "reject":
            raise Refusal(409, "conversation_busy", "The conversation is still answering an earlier message.")
        if conversation.current_run_id and if_busy == "interrupt":
            for each in (*self._held(uow), uow.get(conversation.current_run_id)):
                transitions.apply(uow, each, cancelled("A newer message interrupted it."))
        terms = replace(terms, labels={**conversation.labels, **(terms.labels or {})})
        home = homed(uow.catalog, conversation.active_agent)
        run = control.admit(uow, terms, RunRequest("agent", EXECUTOR, input, home))
        if conversation.team:  # so that it is among the team's runs while it waits for its turn
            context_of(run)["speaker"] = TeamMemberRef(team=conversation.team, name=conversation.active_member)
        if caller.user_id != conversation.user_id:
            shared = [scope for scope in run.context["scopes"] if scope in conversation.scopes]
            owner = Principal(user_id=conversation.user_id, username=conversation.username, scopes=shared)
            context_of(run)["owner"] = owner
        if conversation.current_run_id:
            transitions.hold(uow, run, WaitReason.TURN.because("An earlier message is still being answered."))
        else:
            self._start_turn(uow, run)
        return run

    def history(self, uow: UnitOfWork, run: Run) -> list[Json]:
        """Return the latest messages before the run's own, as many as fit the setting and the limit of a payload."""
        context = context_of(run)
        if "summary" in context:
            summary = {"role": "assistant", "agent": context["summary_by"], "content": context["summary"]}
            return [summary] if context["summary"] else []
        first, end = context["turn"] - self._history_messages, context["turn"]
        unsaved = uow.memo[Conversation].new_messages if Conversation in uow.memo else []
        stored = self._store.load_messages(run.stream_id, first, end, limits.PAYLOAD_BYTES)
        return [as_history(each) for each in (*stored, *unsaved) if first <= each.position < end]

    def tools(self, uow: UnitOfWork, run: Run) -> list[Json]:
        return [*super().tools(uow, run), *handoff.offer(uow.catalog, run)]

    def keeps_apart(self, state: Json) -> bool:
        return state is not None  # a framework's state holds the history, which must go when an earlier turn is erased

    def hand_off(self, uow: UnitOfWork, run: Run, call: ToolCall) -> HandOff:
        return handoff.plan(uow, run, call)

    def ended(self, uow: UnitOfWork, run: Run) -> None:
        super().ended(uow, run)
        conversation = self._conversation(uow)
        if conversation.current_run_id != run.id:  # it was cancelled while it was held
            return
        conversation.current_run_id = run.handoff_to_id
        if run.handoff_to_id:
            successor = uow.get(run.handoff_to_id)
            conversation.active_agent = successor.agent or ""
            conversation.active_member = context_of(successor)["speaker"]["name"]
            return
        if run.status == Status.SUCCEEDED:
            self._append(uow, run, "assistant", uow.payload(run.id, "output"))
        if waiting := self._held(uow, only_next=True):
            self._start_turn(uow, waiting[0])

    def _conversation(self, uow: UnitOfWork) -> Conversation:
        """Return the stream's conversation, which is saved with the transaction."""
        if Conversation not in uow.memo:
            uow.memo[Conversation] = self._store.load(uow.stream.id)
            uow.writes.append(lambda: self._store.save(uow.memo[Conversation]))
        conversation: Conversation = uow.memo[Conversation]
        return conversation

    def _held(self, uow: UnitOfWork, only_next: bool = False) -> list[Run]:
        # The store still counts those that this transaction has ended or started.
        limit = 1 + sum(run.executor == EXECUTOR for run, _ in uow.runs()) if only_next else None
        runs = map(uow.get, self._store.held_runs(uow.stream.id, limit))
        return [run for run in runs if run.agent is None and not run.is_final]

    def _start_turn(self, uow: UnitOfWork, run: Run) -> None:
        conversation = self._conversation(uow)
        _follow_team(uow.catalog, conversation)
        run.agent, conversation.current_run_id = conversation.active_agent, run.id
        speaker = TeamMemberRef(team=conversation.team, name=conversation.active_member) if conversation.team else None
        context_of(run).update(speaking(uow.catalog, run.agent, speaker, turn=conversation.length, transfers=0))
        # A user's message is added when its turn starts, so that each stands right before its answer.
        self._append(uow, run, "user", uow.payload(run.id, "input"))
        transitions.release(uow, run)

    def _append(self, uow: UnitOfWork, run: Run, role: str, content: Json) -> None:
        conversation, agent = self._conversation(uow), run.agent if role == "assistant" else None
        conversation.new_messages.append(Message(conversation.length, role, agent, content, run.id, uow.now))
        conversation.length += 1


def _follow_team(catalog: Catalog, conversation: Conversation) -> None:
    """Point at today's agent for the active member. If that can no longer take a conversation, the supervisor does."""
    if team := catalog.get(TeamSpec, conversation.team or ""):
        member = team.members.get(conversation.active_member, team.lead)
        spec = catalog.get(AgentSpec, member.agent or "")
        if spec is None or spec.external:
            member = team.lead
        conversation.active_agent, conversation.active_member = member.agent or "", member.name

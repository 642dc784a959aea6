"""Whose turn it is. A conversation has one run answering; later ones are held, with no agent, until it has."""

from apps.agents import drafts
from apps.conversations import transcript
from apps.conversations.models import Conversation
from apps.runs.brief import Brief, Seating
from apps.runs.engine import transitions
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh.failures import Status
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamSpec

EXECUTOR = "turn"


def start(tree: Tree, conversation: Conversation, run: Run) -> None:
    _check_seat(tree.catalog, conversation)
    run.agent = conversation.active_agent
    speaker = Seating(team=conversation.team, seat=conversation.active_seat) if conversation.team else None
    run.brief |= speaking(tree.catalog, run.agent, speaker) | Brief(turn=conversation.length, transfers=0)
    transcript.append(conversation, run, "user", tree.read(run.id, "input"))
    conversation.current_run_id = run.id
    conversation.save()
    transitions.release(tree, run)


def end(tree: Tree, run: Run) -> None:
    conversation = Conversation.objects.get(id=run.stream_id)
    if conversation.current_run_id != run.id:  # cancelled while it was held
        return
    conversation.current_run_id = run.handoff_to_id
    if run.handoff_to_id:
        successor = tree.get(run.handoff_to_id)
        conversation.active_agent, conversation.active_seat = successor.agent or "", successor.brief["speaker"]["seat"]
    elif run.status == Status.SUCCEEDED:
        transcript.append(conversation, run, "assistant", tree.read(run.id, "output"))
    conversation.save()
    if not run.handoff_to_id and (waiting := held(tree, most=1)):
        start(tree, conversation, waiting[0])


def held(tree: Tree, most: int | None = None) -> list[Run]:
    """Oldest first."""
    tree.flush()
    rows = Run.objects.filter(
        conversation_id=str(tree.stream_id), stream_id=tree.stream_id, executor=EXECUTOR, agent=None, finished_at=None
    )
    return [tree.get(run_id) for run_id in rows.order_by("ordinal").values_list("id", flat=True)[:most]]


def speaking(catalog: Catalog, agent: str, speaker: Seating | None) -> Brief:
    """An agent delegates within the team that it supervises, if any. The routing caps are the conversation's."""
    brief = drafts.seat(catalog, agent)
    if speaker and (team := catalog.get(TeamSpec, speaker["team"])):
        caps = Brief(speaker=speaker, registry=team.registry_ref, max_delegations=team.routing.max_delegations)
        return (brief or drafts.leading(catalog, speaker)) | caps
    return brief


def _check_seat(catalog: Catalog, conversation: Conversation) -> None:
    """The pointer follows today's team. If its seat can no longer take a conversation, the supervisor does."""
    if team := catalog.get(TeamSpec, conversation.team or ""):
        seat = team.members.get(conversation.active_seat, team.lead)
        spec = catalog.get(AgentSpec, seat.agent or "")
        if spec is None or spec.external:
            seat = team.lead
        conversation.active_agent, conversation.active_seat = seat.agent or "", seat.name

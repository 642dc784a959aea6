"""Starting a root run for a user."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from uuid import UUID

from apps.agents import drafts
from apps.runs.brief import Brief
from apps.runs.engine import births, budgets, locking, transitions
from apps.runs.engine.outcomes import Draft
from apps.runs.engine.tree import Tree
from apps.runs.models import Run, Stream
from ctxmesh.errors import Refusal, did_you_mean, not_found
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.shapes import Shape
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamSpec

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")

Planner = Callable[[Catalog, Caller, Draft], Draft]
_planners: list[Planner] = []


@dataclass(frozen=True)
class Order:
    """Who wants a run, where, and on what terms."""

    caller: Caller
    namespace: str
    scopes: Sequence[str] | None = None
    """By default, all that the caller has."""
    traceparent: str = ""
    conversation_id: str | None = None


def register_planner(planner: Planner) -> None:
    _planners.append(planner)


def start_agent(
    order: Order, input: Json, agent: str | None = None, team: str | None = None, plan: bool = False
) -> Run:
    def draft_for(catalog: Catalog) -> Draft:
        draft = drafts.for_agent(catalog, first_agent(catalog, order.caller, agent, team), input)
        return _planners[0](catalog, order.caller, draft) if plan else draft

    return start(order, draft_for)


def start(order: Order, draft_for: Callable[[Catalog], Draft]) -> Run:
    order.caller.require(order.namespace, "run")
    with _tree_for(order) as tree:
        draft = draft_for(tree.catalog)
        run = admit(tree, order, draft)
        transitions.launch(tree, run, draft)
    return run


def admit(tree: Tree, order: Order, draft: Draft) -> Run:
    """Add the root to the tree, for the caller to launch or hold."""
    caller = order.caller
    scopes = list(dict.fromkeys(caller.scopes if order.scopes is None else order.scopes))
    if unheld := [scope for scope in scopes if scope not in caller.scopes]:
        raise Refusal(403, "scope_not_held", f"The token does not have these scopes: {', '.join(unheld)}.")
    if (quota := budgets.active_runs(tree.catalog)) and quota.left < 1:
        raise Refusal(429, quota.code, quota.message, retry_after=1)
    origin = births.Origin(caller.user_id, caller.username, Brief(scopes=scopes), conversation_id=order.conversation_id)
    if trace := _TRACEPARENT.fullmatch(order.traceparent.strip()):
        origin = replace(
            origin, trace_id=trace[1], brief=Brief(scopes=scopes, parent_span=trace[2], trace_flags=trace[3])
        )
    return births.root(tree, draft, origin)


def first_agent(catalog: Catalog, caller: Caller, agent: str | None, team: str | None) -> str:
    """The agent that work for an agent or a team starts with, if it can."""
    if team is not None:
        require_sound(catalog, TeamSpec, "team", team)
        agent = catalog.all(TeamSpec)[team].supervisor.agent_ref
    assert agent is not None
    require_sound(catalog, AgentSpec, "agent", agent)
    if team is None:
        require_direct(catalog, caller, agent)
    require_endpoint(catalog, agent)
    return agent


def require_sound(catalog: Catalog, spec_type: type[Shape], noun: str, name: str) -> None:
    if catalog.get(spec_type, name) is None:
        hint = did_you_mean(name, catalog.all(spec_type))
        raise Refusal(404, "not_found", f"The {noun} {name!r} was not found in {catalog.namespace!r}{hint}.")
    if fault := catalog.fault(spec_type, name):
        raise Refusal(422, "unsound", f"The {noun} {name!r} is unsound: {fault}")


def require_direct(catalog: Catalog, caller: Caller, agent: str) -> None:
    if not catalog.all(AgentSpec)[agent].direct_invoke and not caller.can_edit(catalog.namespace):
        message = f"{agent!r} has directInvoke: false, so a runner reaches it only through a stored workflow or team."
        raise Refusal(403, "direct_invoke_denied", message)


def require_endpoint(catalog: Catalog, agent: str) -> None:
    spec = catalog.get(AgentSpec, agent)
    if spec is None or not (spec.model or catalog.endpoint(agent)):
        raise Refusal(
            422, "no_endpoint", f"The agent {agent!r} has no endpoint yet: no cluster has deployed its image."
        )


def _tree_for(order: Order) -> AbstractContextManager[Tree]:
    """A conversation id is only a label, unless it names a conversation. The run then joins that one's stream."""
    with suppress(ValueError, Stream.DoesNotExist):
        stream = Stream.objects.get(id=UUID(order.conversation_id or ""), conversation_owner_id__isnull=False)
        if (stream.namespace, stream.conversation_owner_id) != (order.namespace, order.caller.user_id):
            raise not_found("The conversation")
        return locking.locked_stream(stream.id)
    return locking.new_tree(order.namespace)

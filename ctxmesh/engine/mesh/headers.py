"""This module writes the headers that say where a call or a message comes from, and where it goes."""

from collections.abc import Sequence

from ctxmesh.access import Party
from ctxmesh.engine.agent_requests import context_of
from ctxmesh.engine.runs import Run
from ctxmesh.envelope import MessageHeaders
from ctxmesh.specs.catalog import Catalog


def stamp(
    catalog: Catalog,
    run: Run,
    path: Sequence[str],
    receiver: str,
    message_id: str,
    depth: int = 0,
    budget_remaining: int | None = None,
) -> MessageHeaders:
    """Return the headers of a message from the last agent in `path`, or from the user if that is empty."""
    sender = party(catalog, path[-1]) if path else None
    return MessageHeaders(
        trace_id=run.trace_id,
        registry_id=(sender or party(catalog, receiver)).registry,
        conversation_id=run.conversation_id,
        message_id=message_id,
        sender_agent_id=sender.id if sender else None,
        receiver_agent_id=party(catalog, receiver).id,
        role=sender.role if sender else None,
        depth=depth,
        path=[f"{run.namespace}/{agent}" for agent in path],
        budget_remaining=budget_remaining,
    )


def carried_by(run: Run) -> MessageHeaders | None:
    """Return the headers of the asynchronous message that a run delivers, if it delivers one."""
    headers = context_of(run).get("message_headers")
    return MessageHeaders.model_validate(headers) if headers else None


def party(catalog: Catalog, agent: str) -> Party:
    """Return an agent, given by name or by id, as the access rules see it.

    An agent that has been deleted is in no registry.
    """
    name = agent.rpartition("/")[2]
    return catalog.party(name) or Party(id=f"{catalog.namespace}/{name}")

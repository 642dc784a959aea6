"""This module builds and signs the envelope of each call and each hop, for the callee's launcher to check."""

import math
import time
from collections.abc import Sequence

from apps.accounts import keys
from ctxmesh import envelope
from ctxmesh.access import Party
from ctxmesh.engine.agent_requests import context_of
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.runs import Run
from ctxmesh.envelope import Envelope, MessageHeaders
from ctxmesh.specs.catalog import Catalog

LIFETIME_SECONDS = 60
"""An envelope is needed only on arrival, however long the answer may take."""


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


def sign(catalog: Catalog, headers: MessageHeaders, body: bytes, until: float, synchronous: bool = False) -> str:
    """Return the signed envelope that ties the headers to this body."""
    sender = party(catalog, headers.sender_agent_id or headers.receiver_agent_id)
    sealed = Envelope(
        **dict(headers),
        digest=envelope.digest(body),
        length=len(body),
        exp=math.ceil(min(until, time.time() + LIFETIME_SECONDS)),
        receiver=party(catalog, headers.receiver_agent_id).facing(sender),
        synchronous=synchronous,
    )
    return keys.sign(sealed.model_dump(by_alias=True), envelope.TYPE)


def seal(call: Invocation, body: bytes) -> str:
    """Return the signed envelope for one of the platform's own calls.

    A run that delivers a message goes by that message's id and depth.
    """
    run, message = call.run, carried_by(call.run)
    hop = (message.message_id, message.depth, message.budget_remaining) if message else (call.key, 0, None)
    headers = stamp(call.catalog, run, run.context.get("path", []), call.agent, *hop)
    return sign(call.catalog, headers, body, call.until)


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

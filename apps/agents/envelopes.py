"""This module signs the envelope of each call and each hop, for the callee's launcher to check."""

import math
import time

from apps.accounts import keys
from ctxmesh import envelope
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.mesh.headers import carried_by, party, stamp
from ctxmesh.envelope import Envelope, MessageHeaders
from ctxmesh.specs.catalog import Catalog

LIFETIME_SECONDS = 60
"""An envelope is needed only on arrival, however long the answer may take."""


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

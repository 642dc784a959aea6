"""The signed envelope that goes with each of the platform's calls, for the callee's launcher to check."""

import hashlib
import math

from apps.registry import keys
from apps.runs.agents.invocation import Invocation

TYPE = "a2a-envelope+jwt"


def seal(call: Invocation, body: bytes) -> str:
    run, callee = call.run, call.catalog.party(call.agent)
    path = run.brief.get("path", [])
    sender = call.catalog.party(path[-1]) if path else None
    claims = {
        "traceId": run.trace_id,
        "registryId": callee and callee.registry,
        "conversationId": run.conversation_id,
        "messageId": call.key,
        "senderAgentId": sender and sender.id,
        "receiverAgentId": callee and callee.id,
        "role": sender and sender.role,
        "path": [f"{run.namespace}/{agent}" for agent in path],
        "digest": hashlib.sha256(body).hexdigest(),
        "exp": math.ceil(call.until),
    }
    return keys.sign(claims, TYPE)

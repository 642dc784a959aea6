"""A synchronous hop's dealings with the database: allowing it, signing its request, and recording what came of it.

The signed request holds the callee's token, so it goes to the callee alone. `relay` carries it there.
"""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from uuid import UUID, uuid5

from yarl import URL

from apps.accounts import keys
from apps.agents import envelopes, identity
from apps.agents.invocation import lineage
from apps.mesh import senders
from apps.mesh.answers import Answer, Outage
from apps.mesh.senders import HopRequest, Sender
from apps.runs.engine import budgets, locking
from apps.runs.models import Run
from ctxmesh import dialing, envelope, jsontext
from ctxmesh.envelope import MessageHeaders
from ctxmesh.errors import Refusal
from ctxmesh.guardrails import Guardrails
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog


@dataclass(frozen=True, repr=False)
class Hop:
    """A hop that has been allowed, with its request to the callee."""

    attempt: HopRequest
    claims: dict[str, Json]
    """The caller's."""
    receiver: str
    postmark: MessageHeaders
    until: float
    """Its deadline, as a Unix time."""
    unavailable_seconds: int
    guardrails: Guardrails
    """The callee's, for its answer."""
    body: bytes
    token: str
    """The callee's."""
    url: URL = field(default_factory=URL)
    headers: Mapping[str, str] = field(default_factory=dict)


def allow(attempt: HopRequest, body: bytes, trace: Mapping[str, str], nonce: str | None) -> Hop:
    with senders.sending(attempt) as sender:
        payload, receiver, catalog = senders.parse_payload(body), sender.receiver(), sender.tree.catalog
        _require_synchronous(catalog, receiver)
        payload = sender.screen(receiver, "input", sender.screen(sender.name, "output", payload))
        postmark = sender.spend_hop(receiver, _message_id(sender, nonce, body) if nonce else None)
        sender.note_allowed(postmark)
    spec = catalog.all(AgentSpec)[receiver]
    until = min(sender.claims["exp"], time.time() + spec.timeout_seconds)
    hop = Hop(
        attempt,
        sender.claims,
        receiver,
        postmark,
        until,
        spec.unavailable_seconds,
        catalog.guardrails(receiver),
        body=jsontext.dumps({"input": payload, "run": lineage(sender.run)}),
        token=_callee_token(sender, receiver, postmark, until),
        headers=_context_headers(sender, trace),
    )
    return _addressed(hop, catalog)


def renew(hop: Hop, outage: Outage) -> Hop:
    """The same hop with a fresh envelope, if the caller's call is still open and today's rules still allow it."""
    with senders.locked(hop.attempt) as sender:
        _require_synchronous(sender.tree.catalog, sender.receiver())
        sender.note("redelivery", messageId=hop.postmark.message_id, reason=outage.reason, message=outage.cause)
    return _addressed(hop, sender.tree.catalog)


def record(hop: Hop, answer: Answer) -> None:
    """The callee's tokens are counted even if the caller's call is over by now."""
    if not (answer.failure or answer.hits or answer.usage):
        return
    run_id = UUID(hop.claims["run"])
    with locking.tree_of(run_id) as tree:
        sender = Sender(tree, tree.get(run_id), hop.claims, hop.attempt)
        budgets.add_usage(tree, sender.run, answer.usage.get("inputTokens", 0), answer.usage.get("outputTokens", 0))
        if sender.run.is_final:
            return
        sender.note_hits(hop.receiver, "output", answer.hits)
        if answer.failure:
            sender.note("hop_failed", messageId=hop.postmark.message_id, code=answer.failure)


def _require_synchronous(catalog: Catalog, agent: str) -> None:
    spec = catalog.all(AgentSpec)[agent]
    if spec.model or spec.protocol != "http":
        kind = "a hosted agent" if spec.model else "an A2A server"
        raise Refusal(502, "upstream_failure", f"{agent!r} is {kind}, which takes a run. Send it with ?mode=async.")
    if not catalog.endpoint(agent):
        raise Refusal(502, "upstream_failure", f"{agent!r} has no endpoint yet: no cluster has deployed its image.")
    # An unsound guardrail policy is left to the guardrails, which then block everything.
    if (fault := catalog.fault(AgentSpec, agent)) and not catalog.guardrails(agent).unavailable:
        raise Refusal(502, "upstream_failure", f"The agent {agent!r} is unsound: {fault}")


def _message_id(sender: Sender, nonce: str, body: bytes) -> str:
    """The same when a launcher asks again. It is derived, so no caller can choose the key of someone else's call."""
    return str(uuid5(sender.run.id, json.dumps([sender.claims["call"], sender.target, nonce, envelope.digest(body)])))


def _addressed(hop: Hop, catalog: Catalog) -> Hop:
    credentials = {
        "Authorization": f"Bearer {hop.token}",
        "Idempotency-Key": hop.postmark.message_id,
        envelope.HEADER: envelopes.sign(catalog, hop.postmark, hop.body, hop.until, synchronous=True),
    }
    url = dialing.invoke_url(catalog.endpoint(hop.receiver) or "")
    return replace(hop, url=url, headers={**hop.headers, **credentials})


def _callee_token(sender: Sender, receiver: str, postmark: MessageHeaders, until: float) -> str:
    """It can hop on for as long as the run's call is open. Its `hop` claim keeps it from completing that call."""
    own = {
        "aud": postmark.receiver_agent_id,
        "act": identity.actors(sender.run.namespace, [*sender.path, receiver]),
        "registry": identity.registry_id(sender.tree.catalog, receiver),
        "scope": " ".join(identity.narrowed(sender.scopes, sender.tree.catalog.get(AgentSpec, receiver))),
        "call": postmark.message_id,
        "hop": {"call": sender.call, "depth": postmark.depth},
        "exp": math.ceil(until),
    }
    return keys.sign(sender.claims | own)


def _context_headers(sender: Sender, trace: Mapping[str, str]) -> dict[str, str]:
    """The sender writes its trace headers, so one that its guardrails would change is left out."""
    run, guardrails = sender.run, sender.tree.catalog.guardrails(sender.name)
    headers = {name: value for name, value in trace.items() if guardrails.screen(value, "output").value == value}
    headers["traceparent"] = _within_trace(run, trace.get("traceparent", ""))
    return headers | ({"X-Conversation-Id": run.conversation_id} if run.conversation_id else {})


def _within_trace(run: Run, traceparent: str) -> str:
    """The sender's own span, if that is in the run's trace. Otherwise the run's."""
    if re.fullmatch(f"00-{run.trace_id}-(?!0{{16}})[0-9a-f]{{16}}-[0-9a-f]{{2}}", traceparent):
        return traceparent
    return run.traceparent

"""This module does a synchronous hop's database work: it allows it, signs its request, and records its result.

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
from apps.agents import credentials, envelopes, run_tokens
from apps.mesh import senders
from apps.mesh.senders import HopRequest, TokenHolder
from apps.runs.runtime import engine
from ctxmesh import dialing, envelope, jsontext
from ctxmesh.engine.agent_requests import narrowed
from ctxmesh.engine.mesh.results import HopResult, TransientFailure
from ctxmesh.engine.mesh.senders import parse_payload
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.envelope import MessageHeaders
from ctxmesh.errors import Refusal
from ctxmesh.guardrails import Guardrails
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog


@dataclass(frozen=True, repr=False)
class Hop:
    """A hop that has been allowed, with its request to the callee."""

    request: HopRequest
    claims: dict[str, Json]
    """The claims of the caller's run token."""
    receiver: str
    message: MessageHeaders
    until: float
    """Its deadline, as a Unix time."""
    unavailable_seconds: int
    guardrails: Guardrails
    """The callee's guardrails, which screen its answer."""
    body: bytes
    token: str
    """The callee's run token, or its secret if it has a `secretRef`."""
    url: URL = field(default_factory=URL)
    headers: Mapping[str, str] = field(default_factory=dict)


def allow(request: HopRequest, body: bytes, trace: Mapping[str, str], nonce: str | None) -> Hop:
    """Check and screen a hop, charge it to the budget, and return it ready to be sent."""

    def action(sender: TokenHolder) -> tuple[TokenHolder, Json, MessageHeaders, str | None]:
        payload, receiver = parse_payload(body), sender.receiver()
        secret = _secret(sender.uow.catalog, receiver)
        sent, message = sender.begin_hop(receiver, payload, _message_id(sender, nonce, body) if nonce else None)
        return sender, sent, message, secret

    sender, sent, message, secret = senders.send(request, action)
    catalog, receiver = sender.uow.catalog, sender.target
    spec = catalog.all(AgentSpec)[receiver]
    until = min(sender.claims["exp"], time.time() + spec.timeout_seconds)
    hop = Hop(
        request,
        sender.claims,
        receiver,
        message,
        until,
        spec.unavailable_seconds,
        catalog.guardrails(receiver),
        body=jsontext.dumps(sent),
        token=secret or _callee_token(sender, message, sent["run"]["operationId"], until),
        headers=_context_headers(sender, trace),
    )
    return _addressed(hop, catalog)


def renew(hop: Hop, failure: TransientFailure) -> Hop:
    """Return the same hop with a fresh envelope, if the caller's call is still open and today's rules allow it."""

    def action(sender: TokenHolder) -> Catalog:
        sender.receiver()
        sender.note("redelivery", messageId=hop.message.message_id, reason=failure.reason, message=failure.cause)
        return sender.uow.catalog

    return _addressed(hop, senders.as_sender(hop.request, action))


def record(hop: Hop, result: HopResult) -> None:
    """Record a hop's result on its run. The callee's usage is counted even if the caller's call is over by now."""
    if not (result.failure or result.hits or result.usage):
        return

    def action(uow: UnitOfWork, run: Run) -> None:
        TokenHolder.of(uow, run, hop.claims, hop.request).end_hop(hop.message, result)

    engine.on_run(UUID(hop.claims["run"]), action)


def _secret(catalog: Catalog, agent: str) -> str | None:
    """Return the agent's secret, if it has a `secretRef`. Often only the workers are given secrets."""
    name = catalog.all(AgentSpec)[agent].secret_ref
    secret = name and credentials.read(catalog.namespace, name)
    if name and secret is None:
        message = f"{agent!r} has a secretRef that the API cannot read. Send it with ?mode=async."
        raise Refusal(502, "upstream_failure", message)
    return secret


def _message_id(sender: TokenHolder, nonce: str, body: bytes) -> str:
    """Return a message id that is the same when a launcher asks again.

    It is derived, so no caller can choose the key of someone else's call.
    """
    return str(uuid5(sender.run.id, json.dumps([sender.claims["call"], sender.target, nonce, envelope.digest(body)])))


def _addressed(hop: Hop, catalog: Catalog) -> Hop:
    headers = {
        "Authorization": f"Bearer {hop.token}",
        "Idempotency-Key": hop.message.message_id,
        envelope.HEADER: envelopes.sign(catalog, hop.message, hop.body, hop.until, synchronous=True),
    }
    url = dialing.invoke_url(catalog.endpoint(hop.receiver) or "")
    return replace(hop, url=url, headers={**hop.headers, **headers})


def _callee_token(sender: TokenHolder, message: MessageHeaders, operation: str, until: float) -> str:
    """Return the callee's run token.

    It can hop on for as long as the run's call is open. Its `hop` claim keeps it from completing that call.
    """
    receiver = sender.target
    own = {
        "aud": message.receiver_agent_id,
        "act": run_tokens.actors(sender.run.namespace, [*sender.actor.path, receiver]),
        "registry": run_tokens.registry_id(sender.uow.catalog, receiver),
        "scope": " ".join(narrowed(sender.scopes, sender.uow.catalog.get(AgentSpec, receiver))),
        "call": message.message_id,
        "hop": {"call": sender.actor.call, "depth": message.depth, "operation": operation},
        "exp": math.ceil(until),
    }
    return keys.sign(sender.claims | own)


def _context_headers(sender: TokenHolder, trace: Mapping[str, str]) -> dict[str, str]:
    """Return the trace and conversation headers for the callee.

    The sender writes its trace headers, so one that its guardrails would change is left out.
    """
    run, guardrails = sender.run, sender.uow.catalog.guardrails(sender.name)
    headers = {name: value for name, value in trace.items() if guardrails.screen(value, "output").value == value}
    headers["traceparent"] = _within_trace(run, trace.get("traceparent", ""))
    return headers | ({"X-Conversation-Id": run.conversation_id} if run.conversation_id else {})


def _within_trace(run: Run, traceparent: str) -> str:
    """Return the sender's own traceparent if that is in the run's trace, and otherwise the run's."""
    if re.fullmatch(f"00-{run.trace_id}-(?!0{{16}})[0-9a-f]{{16}}-[0-9a-f]{{2}}", traceparent):
        return traceparent
    return run.traceparent

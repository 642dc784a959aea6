"""A synchronous hop. The platform allows it and signs the request; the launchers carry it, so no worker is involved."""

import math
import re
import time
from collections.abc import Sequence

from django.conf import settings

from apps.registry import keys, ratelimit
from apps.registry.catalog import Catalog
from apps.registry.specs.agent import AgentSpec
from apps.runs.agents import envelopes, identity, screening
from apps.runs.agents.invocation import lineage
from apps.runs.engine import budgets
from apps.runs.mesh import senders
from apps.runs.mesh.senders import Attempt, Sender
from apps.runs.models import Run
from ctxmesh import dialing, envelope, jsontext
from ctxmesh.envelope import Dispatch, Findings, Match, Postmark
from ctxmesh.errors import Refusal
from ctxmesh.guardrails import Hit, Stage
from ctxmesh.jsontext import Json

GUARDRAIL_BYTES_IN_HEADER = 2048
"""Many servers refuse a header past 8 KB, and an agent with no launcher gets the envelope too."""


def allow(attempt: Attempt, body: bytes, traceparent: str = "") -> Dispatch:
    with senders.sending(attempt) as sender:
        payload, receiver = senders.parse_payload(body), sender.receiver()
        _require_synchronous(sender.tree.catalog, receiver)
        input = sender.tree.catalog.guardrails(receiver).screen(payload, "input")
        _note_matches(sender, "input", input.hits)
        if input.blocked:
            raise Refusal(403, "guardrail_denied", screening.why_blocked(input, "input"))
        postmark = sender.spend_hop(receiver)
        sender.note_allowed(postmark)
    return _dispatch(sender, receiver, postmark, input.value, traceparent)


def report(attempt: Attempt, message_id: str | None, findings: Findings) -> None:
    """What a launcher saw of a hop's answer or, with no `message_id`, why it refused a hop itself."""
    ratelimit.spend(attempt.token)
    with senders.sending(attempt) as sender:
        _note_matches(sender, "output", findings.matches)
        budgets.add_usage(sender.tree, sender.run, findings.input_tokens, findings.output_tokens)
        if findings.failure and message_id:
            sender.note("hop_failed", messageId=message_id, code=findings.failure)
        elif findings.failure:
            sender.note("hop", allowed=False, code=findings.failure)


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


def _note_matches(sender: Sender, stage: Stage, matches: Sequence[Hit | Match]) -> None:
    for each in matches:
        data = {"agent": sender.target, "stage": stage, "rule": each.rule, "action": each.action}
        sender.tree.emit(sender.run, "guardrail", data)


def _dispatch(sender: Sender, receiver: str, postmark: Postmark, input: Json, traceparent: str) -> Dispatch:
    catalog, run = sender.tree.catalog, sender.run
    until = min(sender.claims["exp"], time.time() + catalog.all(AgentSpec)[receiver].timeout_seconds)
    request = {"input": input, "run": lineage(run)}
    policy = catalog.guardrails(receiver)
    guardrails = in_header = policy.written() if policy.applies_to("output") else None
    if len(ascii(guardrails)) > GUARDRAIL_BYTES_IN_HEADER:
        request["guardrails"], in_header = guardrails, envelope.IN_BODY
    body = jsontext.dumps(request)
    headers = {
        "Authorization": f"Bearer {_callee_token(sender, receiver, postmark, until)}",
        "Idempotency-Key": postmark.message_id,
        "traceparent": _within_trace(run, traceparent),
        envelope.HEADER: envelopes.sign(catalog, postmark, body, until, synchronous=True, guardrails=in_header),
        **({"X-Conversation-Id": run.conversation_id} if run.conversation_id else {}),
    }
    return Dispatch(
        message_id=postmark.message_id,
        url=str(dialing.invoke_url(catalog.endpoint(receiver) or "")),
        headers=headers,
        body=body.decode(),
        seconds=until - time.time(),
        guardrails=guardrails,
        denied_networks=settings.DENIED_NETWORKS,
    )


def _callee_token(sender: Sender, receiver: str, postmark: Postmark, until: float) -> str:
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


def _within_trace(run: Run, traceparent: str) -> str:
    """The sender's own span, if that is in the run's trace. Otherwise the run's."""
    if re.fullmatch(f"00-{run.trace_id}-(?!0{{16}})[0-9a-f]{{16}}-[0-9a-f]{{2}}", traceparent):
        return traceparent
    return run.traceparent

"""A run's span, made from its row and its events once it has ended. No process holds it open, so none can lose it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event as SpanEvent
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from apps.runs.models import Event, Run
from ctxmesh import jsontext
from ctxmesh.jsontext import Json

MAX_NAME_LENGTH, MAX_CONTENT = 200, 8192

EVENT_FIELDS = (
    *("from", "to", "code", "tool", "callId", "childRunId", "toRunId", "messageId", "mode", "depth", "allowed"),
    *("agent", "stage", "rule", "action", "kind", "decision", "by", "reason", "step", "next", "status"),
)
"""These fields hold only names and codes. The rest of an event may quote a payload."""

_NAMES = {"agent": "agent.invoke", "workflow": "workflow.run", "body": "workflow.body"}
SCOPE = InstrumentationScope("ctxmesh")
_EPOCH = datetime.fromtimestamp(0, UTC)


def is_sampled(run: Run) -> bool:
    return TraceFlags(int(run.context.get("trace_flags", "01"), 16)).sampled


def related(run: Run) -> dict[str, UUID]:
    """The runs in other traces that its span links to."""
    forked_from = UUID(run.context["forked_from"]) if "forked_from" in run.context else None
    relations = {"handoff_from": run.handoff_from_id, "handoff_to": run.handoff_to_id, "forked_from": forked_from}
    return {relation: run_id for relation, run_id in relations.items() if run_id}


def span_of(
    run: Run, events: Sequence[Event], others: Mapping[UUID, Run], resource: Resource, with_content: bool
) -> ReadableSpan:
    assert run.finished_at
    parent = _parent_span(run)
    links = [
        Link(context(other.trace_id, other.span_id), {"ctxmesh.link": relation})
        for relation, run_id in related(run).items()
        if (other := others.get(run_id))
    ]
    status = Status()
    if run.error and run.status != "cancelled":
        status = Status(StatusCode.ERROR, safe_text(run.error["message" if with_content else "type"], MAX_CONTENT))
    return ReadableSpan(
        _NAMES[run.kind],
        context(run.trace_id, run.span_id),
        context(run.trace_id, parent, is_remote="parent_span" in run.context) if parent else None,
        resource,
        attributes={**_attributes(run), **(dict(_content(run)) if with_content else {})},
        events=[SpanEvent(each.type, _event_attributes(each.data), nanoseconds(each.at)) for each in events],
        links=links,
        kind=SpanKind.INTERNAL if run.parent_id else SpanKind.SERVER,
        status=status,
        start_time=nanoseconds(run.created_at),
        end_time=nanoseconds(max(run.created_at, run.finished_at)),
        instrumentation_scope=SCOPE,
    )


def _parent_span(run: Run) -> str | None:
    above = run.parent_id or run.sender_id
    return Run(id=above).span_id if above else run.context.get("parent_span")


def _attributes(run: Run) -> dict[str, Any]:
    attributes = {
        "gen_ai.operation.name": None if run.kind == "body" else f"invoke_{run.kind}",
        "gen_ai.agent.name": run.agent,
        "gen_ai.agent.id": run.agent and f"{run.namespace}/{run.agent}",
        "gen_ai.workflow.name": run.workflow_name,
        "gen_ai.conversation.id": run.conversation_id,
        "gen_ai.usage.input_tokens": run.input_tokens,
        "gen_ai.usage.output_tokens": run.output_tokens,
        "error.type": run.error and run.error["type"],
        "user.name": run.username,
        "ctxmesh.namespace": run.namespace,
        "ctxmesh.run.id": str(run.id),
        "ctxmesh.run.root_id": str(run.root_id),
        "ctxmesh.run.parent_id": run.parent_id and str(run.parent_id),
        "ctxmesh.run.status": run.status,
        "ctxmesh.run.spawn_depth": run.depth,
        "ctxmesh.run.step": run.step,
        "ctxmesh.run.item": run.item,
        "ctxmesh.run.retry": run.context.get("retry"),
        "ctxmesh.run.spec_hash": run.spec_hash,
        "ctxmesh.run.seconds_to_start": run.started_at and (run.started_at - run.created_at).total_seconds(),
    }
    return {key: value for key, value in attributes.items() if value is not None}


def _content(run: Run) -> Iterator[tuple[str, str]]:
    yield "gen_ai.input.messages", messages(run.input, role="user")
    if run.error is None:
        yield "gen_ai.output.messages", messages(run.output, role="assistant", finish_reason="stop")


def messages(value: Json, **message: str) -> str:
    return json.dumps([{**message, "parts": [{"type": "text", "content": content(value)}]}], ensure_ascii=False)


def content(value: Json) -> str:
    return safe_text(value if isinstance(value, str) else jsontext.dumps(value).decode(), MAX_CONTENT)


def _event_attributes(data: Mapping[str, Json]) -> dict[str, Any]:
    fields = {key: data[key] for key in EVENT_FIELDS if isinstance(data.get(key), str | int)}
    if "decision" in fields:  # its reason is a person's own words
        fields.pop("reason", None)
    return {
        key: safe_text(value, MAX_NAME_LENGTH) if isinstance(value, str) else value for key, value in fields.items()
    }


def safe_text(text: str, longest: int) -> str:
    """Make the text safe to encode, since one lone surrogate would stop the whole batch."""
    return text[:longest].encode(errors="replace").decode()


def context(trace_id: str, span_id: str, is_remote: bool = False) -> SpanContext:
    return SpanContext(int(trace_id, 16), int(span_id, 16), is_remote, TraceFlags(TraceFlags.SAMPLED))


def nanoseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000

"""Runs and events as clients see them."""

from datetime import datetime
from uuid import UUID

from apps.runs.models import Event, Run
from ctxmesh.jsontext import Json


def run_json(run: Run) -> Json:
    return {
        "id": str(run.id),
        "namespace": run.namespace,
        "kind": run.kind,
        "workflow": run.workflow,
        "agent": run.agent,
        "step": run.step,
        "item": run.item,
        "status": run.status,
        "input": run.input,
        "output": run.output,
        "error": run.error,
        "requiresAction": run.action,
        "waitingFor": run.hold_up,
        "specHash": run.spec_hash,
        "parentRunId": _id(run.parent_id),
        "rootRunId": str(run.root_id),
        "spawnDepth": run.depth,
        "conversationId": run.conversation_id,
        "traceId": run.trace_id,
        "user": run.username,
        "handoffFromRunId": _id(run.handoff_from_id),
        "handoffToRunId": _id(run.handoff_to_id),
        "forkedFromRunId": run.brief.get("forked_from"),
        "senderRunId": _id(run.sender_id),
        "messageId": run.brief.get("postmark", {}).get("messageId"),
        "usage": {"inputTokens": run.input_tokens, "outputTokens": run.output_tokens},
        "createdAt": timestamp(run.created_at),
        "startedAt": timestamp(run.started_at),
        "finishedAt": timestamp(run.finished_at),
    }


def event_json(event: Event) -> Json:
    at = timestamp(event.at)
    return {"seq": event.seq, "runId": str(event.run_id), "type": event.type, "at": at, "data": event.data}


def timestamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z") if moment else None


def _id(run_id: UUID | None) -> str | None:
    return str(run_id) if run_id else None

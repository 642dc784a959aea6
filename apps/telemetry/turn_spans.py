"""The spans of a run's model calls and tool calls, under OpenTelemetry's GenAI conventions.

Like the run's own, they are made from what is stored once the run has ended.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind, Status, StatusCode

from apps.agents import turns
from apps.runs.models import Run
from apps.telemetry import spans
from apps.telemetry.spans import MAX_NAME_LENGTH
from ctxmesh.jsontext import Json

_PROVIDER_NAMES = {"azure": "azure.ai.openai", "google": "gcp.gemini"}
"""Where the conventions have another name for a provider than a ModelRoute has."""


def spans_of(run: Run, resource: Resource, with_content: bool) -> Iterator[ReadableSpan]:
    assert run.finished_at
    for record in turns.read(run.id) if "entries" in run.state else ():
        turn, is_model = record.data, record.data["kind"] == "model"
        if turn["startedAt"] is None:
            continue
        attributes = (_model if is_model else _tool)(turn, with_content) | {
            "gen_ai.agent.name": run.agent,
            "gen_ai.conversation.id": run.conversation_id,
            "ctxmesh.namespace": run.namespace,
        }
        started = datetime.fromisoformat(turn["startedAt"])
        finished = datetime.fromisoformat(turn["finishedAt"]) if turn["finishedAt"] else run.finished_at
        yield ReadableSpan(
            f"{attributes['gen_ai.operation.name']} {_name(turn['model' if is_model else 'name'])}",
            spans.context(run.trace_id, record.span_id),
            spans.context(run.trace_id, run.span_id),
            resource,
            attributes={key: value for key, value in attributes.items() if value is not None},
            kind=SpanKind.CLIENT if is_model else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR, attributes["error.type"]) if attributes["error.type"] else Status(),
            start_time=spans.nanoseconds(started),
            end_time=spans.nanoseconds(max(started, finished)),
            instrumentation_scope=spans.SCOPE,
        )


def _model(turn: Json, with_content: bool) -> dict[str, Any]:
    usage, reason = turn["usage"], turn["finishReason"]
    output = spans.messages(turn["text"], role="assistant", finish_reason=reason) if with_content else None
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDER_NAMES.get(turn["provider"], turn["provider"]),
        "gen_ai.request.model": _name(turn["model"]),
        "gen_ai.response.finish_reasons": (reason,),
        "gen_ai.usage.input_tokens": usage["inputTokens"],
        "gen_ai.usage.output_tokens": usage["outputTokens"],
        "gen_ai.usage.cache_read.input_tokens": usage["cachedInputTokens"],
        "gen_ai.output.messages": output,
        "ctxmesh.cost_usd": usage["costUsd"],
        "error.type": None if reason in ("stop", "tool_calls") else reason,
    }


def _tool(turn: Json, with_content: bool) -> dict[str, Any]:
    is_finished = turn["finishedAt"] is not None
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": _name(turn["name"]),
        "gen_ai.tool.call.id": _name(turn["id"]),
        "gen_ai.tool.type": "extension",
        "gen_ai.tool.call.arguments": spans.content(turn["arguments"]) if with_content else None,
        "gen_ai.tool.call.result": spans.content(turn["result"]) if with_content and is_finished else None,
        "ctxmesh.tool.server": turn["server"],
        "ctxmesh.tool.child_run_id": turn["childRunId"],
        "error.type": turn["code"] if is_finished else "unfinished",
    }


def _name(text: str) -> str:
    return spans.safe_text(text, MAX_NAME_LENGTH)

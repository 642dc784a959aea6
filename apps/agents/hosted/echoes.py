"""This module keeps what a provider wants sent back with a turn, and puts the turn together again.

An echo lists a reply's parts in order, with their reasoning, ids and signatures. It has none of their text or
arguments: those come from the stored turn, as the guardrails left them.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from pydantic_ai.messages import ModelResponse, ModelResponsePart, TextPart, ThinkingPart, ToolCallPart
from pydantic_core import to_jsonable_python

from apps.agents.hosted import content
from ctxmesh.engine.agents.invocation import Turn
from ctxmesh.guardrails import Guardrails
from ctxmesh.jsontext import Json
from ctxmesh.specs.modelroute import Provider

_OF_RESPONSE = ("provider_name", "model_name", "canonical_system")
_OF_PART = ("id", "provider_name", "provider_details")


def keep(provider: Provider, response: ModelResponse, guardrails: Guardrails, left_out: Collection[str]) -> Json:
    parts = [
        _kept(each, guardrails) for each in response.parts if isinstance(each, ThinkingPart | TextPart | ToolCallPart)
    ]
    about = {key: getattr(response, key) for key in _OF_RESPONSE}
    return {"origin": _origin(provider), "response": about, "parts": parts, "leftOut": sorted(left_out)}


def of(turn: Turn, provider: Provider) -> Json:
    """Return the turn's echo, if it came from this provider. Any other would refuse its signatures."""
    echo = turn["model_call"].get("echo") if "model_call" in turn else None
    return echo if echo and echo["origin"] == _origin(provider) else None


def left_out(turns: Sequence[Turn], provider: Provider) -> list[str]:
    """Return the keys of what the provider was not sent in its latest turn, which would not fit now either."""
    return next((echo["leftOut"] for turn in reversed(turns) if (echo := of(turn, provider))), [])


def restore(echo: Json, text: str, calls: Iterable[ToolCallPart]) -> ModelResponse:
    """Return a turn as the model gave it, or only its text and calls if there is no echo."""
    parts: list[ModelResponsePart] = []
    unplaced = iter(calls)
    for kept in echo["parts"] if echo else ():
        fields = {key: kept.get(key) for key in _OF_PART}
        if kept["kind"] == "thinking":
            parts.append(ThinkingPart(content.as_text(kept["content"]), signature=kept["signature"], **fields))
        elif kept["kind"] == "text" and text:
            parts.append(TextPart(text, **fields))
            text = ""
        elif kept["kind"] == "tool-call" and (call := next(unplaced, None)):
            parts.append(replace(call, **fields))
    parts += [*([TextPart(text)] if text else []), *unplaced]
    return ModelResponse(parts, **(echo["response"] if echo else {}))


def _origin(provider: Provider) -> list[str | None]:
    return [provider.provider, provider.api_base, provider.model, provider.secret_ref]


def _kept(part: ThinkingPart | TextPart | ToolCallPart, guardrails: Guardrails) -> Json:
    fields = {key: value for key in _OF_PART if (value := getattr(part, key))}
    kept = {"kind": part.part_kind, **to_jsonable_python(fields)}
    if not isinstance(part, ThinkingPart):
        return kept
    # A provider refuses signed reasoning that has been changed.
    reasoning = part.content if part.signature else guardrails.screen(part.content, "output").value or ""
    return {**kept, "content": reasoning, "signature": part.signature}

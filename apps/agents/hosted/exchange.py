"""This module asks one provider for one turn, and asks again if it refuses the format or the history is too long."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pydantic_ai import direct
from pydantic_ai.messages import (
    ModelResponse,
    ModelResponsePart,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolCallPart,
)
from pydantic_ai.models import StreamedResponse

from apps.agents.deltas import LiveText
from apps.agents.hosted import answers, content, echoes, faults, prices, prompt
from apps.agents.hosted.channel import Channel
from apps.agents.hosted.completion import BROKE_OFF, Completion, Overflow, ProviderError, Rejected
from apps.agents.hosted.history import Omissions
from apps.agents.hosted.prompt import Prompt
from apps.agents.hosted.toolbox import Toolbox
from apps.agents.hosted.vendors import Client
from apps.runs.worker.calls import in_thread
from ctxmesh import jsontext, limits
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import MAX_NAME_LENGTH, MAX_TOOL_CALLS, Malformed, ToolCall
from ctxmesh.jsontext import Json
from ctxmesh.specs.modelroute import Provider

T = TypeVar("T")

_TOO_LARGE = f"is larger than the limit of {limits.in_words(limits.PAYLOAD_BYTES)}"


class Exchange:
    """One turn's requests to one provider. Making it is costly, so do that on a thread."""

    def __init__(self, call: Invocation, toolbox: Toolbox, provider: Provider, vendor: type[Client], key: str) -> None:
        assert call.spec.model
        self._call, self._toolbox, self._provider, self._key = call, toolbox, provider, key
        headers = {"User-Agent": "ctxmesh", **provider.headers, "traceparent": call.run.traceparent}
        self._channel = Channel(provider.api_base, headers | (vendor.key_header(key) if key else {}))
        settings = call.spec.model.settings.over(provider.settings)
        settings = settings.model_copy(update={"extra_body": content.well_formed(settings.extra_body)})
        self._client = vendor(provider, settings, self._channel.client())
        self._omissions = Omissions(call, echoes.left_out(call.turns, provider))

    async def complete(self, max_silence: float | None, live: LiveText) -> Completion:
        """Return the model's completion, or raise `ProviderError`."""
        with_format = True
        while True:
            request = None
            try:
                request = await self._in_thread(self._build, with_format)
                response = await self._ask(request, max_silence, live)
            except Overflow:
                if not await self._in_thread(self._omissions.shrink):
                    raise
            except Rejected as error:
                if self._client.omit_refused(str(error)):
                    continue
                if request and request.has_format:  # the prompt has the schema too
                    with_format = False
                elif not self._omissions.drop_images():
                    raise
            else:
                return await self._in_thread(self._read, response)

    def _build(self, with_format: bool) -> Prompt:
        return prompt.build(self._call, self._toolbox, self._client, self._omissions.keys, with_format)

    async def _in_thread(self, function: Callable[..., T], *arguments: object) -> T:
        return await in_thread(self._call.run.namespace, partial(function, *arguments))

    async def _ask(self, request: Prompt, max_silence: float | None, live: LiveText) -> ModelResponse:
        """Make one request, and add its usage to the call's however it ends."""
        loop, channel, stream, was_abandoned = asyncio.get_running_loop(), self._channel, None, False
        live.restart()
        try:
            async with asyncio.timeout(max_silence) as silence:

                def heard() -> None:
                    if max_silence and not silence.expired():
                        silence.reschedule(loop.time() + max_silence)

                channel.status, channel.on_data = None, heard
                async with direct.model_request_stream(
                    self._client.model,
                    request.messages,
                    model_settings=self._client.settings,
                    model_request_parameters=request.parameters,
                    instrument=False,
                ) as stream:
                    await _relay(stream, live)
            response = stream.get()
            if response.state == "complete" and response.finish_reason not in (None, "error"):
                return response
            reason = faults.quote(str((response.provider_details or {}).get("finish_reason") or ""), self._key)
            fault = ProviderError("did not finish its answer" + (f" ({reason})" if reason else ""), BROKE_OFF)
        except asyncio.CancelledError:
            was_abandoned = True
            raise
        except Exception as error:  # a library meets a reply that it does not expect with any exception at all
            if was_abandoned := silence.expired():
                fault = ProviderError(f"was silent for {max_silence:.1f} s", BROKE_OFF)
            else:
                fault = faults.explain(error, channel.status, self._key)
        finally:
            # A model that has not been heard from yet may well be at work, and its provider then bills that.
            if stream or was_abandoned:
                await _to_its_end(self._in_thread(self._count, request, stream.get() if stream else ModelResponse([])))
        raise ProviderError("answered with a web page (check its apiBase)") if channel.is_web_page else fault

    def _count(self, request: Prompt, response: ModelResponse) -> None:
        self._call.requests.append(prices.usage(self._provider, prices.tokens_of(request.length, response)))

    def _read(self, response: ModelResponse) -> Completion:
        usage, details = self._call.requests[-1], response.provider_details or {}
        parts = list(_without_repeats(response))
        calls = _tool_calls([each for each in parts if isinstance(each, ToolCallPart)], len(self._call.turns))
        text, reason = _text(response), str(response.finish_reason)
        if len(calls) > MAX_TOOL_CALLS or len(jsontext.dumps([text, calls])) > limits.PAYLOAD_BYTES:
            raise Rejected(f"gave a reply that {_TOO_LARGE}, or has more than {MAX_TOOL_CALLS:,} tool calls")
        if reason in ("stop", "tool_call"):
            reason = "tool_calls" if calls else "stop"
        guardrails = self._call.catalog.guardrails(self._call.agent)
        kept = replace(response, parts=parts if reason == "tool_calls" else [])  # nothing else is sent back
        return Completion(
            answers.spoken(text),
            reason,
            usage,
            calls,
            refusal=faults.quote(str(details.get("refusal") or details.get("block_reason") or ""), self._key),
            echo=echoes.keep(self._provider, kept, guardrails, self._omissions.keys),
            events=self._omissions.events(self._provider.model),
        )


async def _to_its_end(work: Coroutine[Any, Any, None]) -> None:
    """Await the work, and let an abort or a deadline that comes meanwhile take effect only after it."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    finally:
        await task


async def _relay(stream: StreamedResponse, live: LiveText) -> None:
    """Read the stream to its end, and publish its text meanwhile."""
    speech, length = answers.Speech(), 0
    async for event in stream:
        if text := _new_text(event):
            if (length := length + len(text)) > limits.PAYLOAD_BYTES:
                raise Malformed(_TOO_LARGE)
            live.write(speech.add(text))


def _new_text(event: ModelResponseStreamEvent) -> str:
    match event:
        case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
            return text
    return ""


def _text(response: ModelResponse) -> str:
    """Return the response's text, less the remarks that OpenAI's models make on their way to an answer."""
    parts = [each for each in response.parts if isinstance(each, TextPart)]
    answer = [each for each in parts if (each.provider_details or {}).get("phase") != "commentary"]
    return "".join(each.content for each in answer or parts)


def _without_repeats(response: ModelResponse) -> Iterator[ModelResponsePart]:
    """Yield the response's parts, but a tool call that has been sent twice only once."""
    seen: dict[tuple[str, str], list[Json]] = {}
    for part in response.parts:
        if isinstance(part, ToolCallPart):
            earlier, arguments = seen.setdefault((part.tool_call_id, part.tool_name), []), _arguments(part)
            if arguments in earlier:
                continue
            earlier.append(arguments)
        yield part


def _tool_calls(parts: list[ToolCallPart], turn: int) -> list[ToolCall]:
    """Return the calls, each under an id of its own."""
    calls: dict[str, ToolCall] = {}
    for position, part in enumerate(parts):
        is_usable = 0 < len(part.tool_call_id) <= MAX_NAME_LENGTH and part.tool_call_id not in calls
        id = part.tool_call_id if is_usable else f"call_{turn}_{position}"
        calls[id] = ToolCall(id=id, name=part.tool_name[:MAX_NAME_LENGTH], arguments=_arguments(part))
    return list(calls.values())


def _arguments(part: ToolCallPart) -> Json:
    written = part.args if isinstance(part.args, str) else content.as_text(part.args or {})
    return replies.read_arguments(written.strip() or "{}")

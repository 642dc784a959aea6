"""This module evens out the ways in which compatible servers stream a chat completion, before the library reads it."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from openai.types.chat import ChatCompletionChunk
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIStreamedResponse
from pydantic_ai.profiles.openai import OpenAIModelProfile

from apps.agents.hosted.vendors import fragments
from apps.agents.hosted.vendors.fragments import Fragment

_OVERRIDES: Any = {
    "thinking_tags": None,  # the library would take `<think>` out of the middle of an answer, too
    "openai_chat_streaming_repeats_usage_totals": True,  # the last count holds, however many are sent
    "openai_chat_completion_tokens_omit_reasoning": False,  # done here, for every server
}
PROFILE: OpenAIModelProfile = _OVERRIDES

_WHOLE = (
    "stop",
    "tool_calls",
    "function_call",
    "tool_call",
    "tool_use",
    "end_turn",
    "stop_sequence",
    "eos",
    "eos_token",
)
_FINISH_REASONS = {
    **dict.fromkeys(_WHOLE, "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "safety", "refusal"), "content_filter"),
}
"""With any other, such as `error`, `abort` or `insufficient_system_resource`, the model was interrupted."""


class _Stream(OpenAIStreamedResponse):
    def validate_chunks(self) -> AsyncIterable[ChatCompletionChunk]:
        return self._evened(super().validate_chunks())

    async def _evened(self, chunks: AsyncIterable[ChatCompletionChunk]) -> AsyncIterator[ChatCompletionChunk]:
        """Yield the chunks without their tool calls and their finish reason, and then one with those, whole."""
        pieces: list[Fragment] = []
        reason = None
        async for chunk in chunks:
            _count_thinking(chunk)
            for choice in (chunk.choices or [])[:1]:
                reason = choice.finish_reason or reason
                choice.finish_reason = None
                if choice.delta and choice.delta.tool_calls:
                    pieces += (Fragment.model_validate(each, from_attributes=True) for each in choice.delta.tool_calls)
                    choice.delta.tool_calls = None
            yield chunk
        calls = await asyncio.to_thread(fragments.assemble, pieces) if pieces else []
        last = {"delta": {"tool_calls": calls}, "finish_reason": _FINISH_REASONS.get(str(reason).lower(), reason)}
        self.provider_details = {**(self.provider_details or {}), "finish_reason": reason}
        if reason:
            yield ChatCompletionChunk.construct(choices=[last])
        else:
            self.state = "incomplete"


class ChatModel(OpenAIChatModel):
    @property
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        return _Stream


def _count_thinking(chunk: ChatCompletionChunk) -> None:
    """Count thinking as output. Gemini and xAI bill it so, but have it only in their total."""
    usage = chunk.usage
    if usage and (output := (usage.total_tokens or 0) - (usage.prompt_tokens or 0)) > (usage.completion_tokens or 0):
        usage.completion_tokens, usage.completion_tokens_details = output, None

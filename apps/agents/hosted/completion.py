"""This module assembles a model's reply from the chunks of its stream.

Servers differ, so only what is used is checked.
"""

from dataclasses import dataclass, field

from pydantic import AliasChoices, BaseModel, Field

from ctxmesh import jsontext, limits
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.replies import MAX_NAME_LENGTH, MAX_TOOL_CALLS, Malformed, ToolCall
from ctxmesh.engine.usage import MAX_REPORTED_TOKENS
from ctxmesh.jsontext import Json


class TokenCounts(BaseModel):
    prompt_tokens: int = Field(0, ge=0, le=MAX_REPORTED_TOKENS)
    completion_tokens: int = Field(0, ge=0, le=MAX_REPORTED_TOKENS)


class _Function(BaseModel):
    name: str | None = None
    arguments: str | dict[str, Json] | None = None


class _ToolCallDelta(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _Function = _Function()


class _Delta(BaseModel):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCallDelta] | None = None


class _Choice(BaseModel):
    delta: _Delta = Field(_Delta(), validation_alias=AliasChoices("delta", "message"))
    finish_reason: str | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: TokenCounts | None = None


@dataclass
class _PartialToolCall:
    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class Completion:
    """A model's reply so far: its text, its tool calls and its token counts."""

    def __init__(self) -> None:
        self.calls: list[_PartialToolCall] = []
        self.refusal = ""
        self.finish_reason: str | None = None
        self.usage = TokenCounts()
        self._pieces: list[str] = []
        self._size = 0

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def add(self, data: Json) -> None:
        """Add one chunk of the stream. Raise `Malformed`, or pydantic's `ValidationError`, if it is not valid."""
        chunk = _Chunk.model_validate(data)
        self.usage = chunk.usage or self.usage
        for choice in (chunk.choices or [])[:1]:
            self.finish_reason = choice.finish_reason or self.finish_reason
            self.refusal += self._counted(choice.delta.refusal)
            self._pieces.append(self._counted(choice.delta.content))
            for piece in choice.delta.tool_calls or ():
                call, arguments = self._call_of(piece), piece.function.arguments
                call.name = call.name or piece.function.name or ""
                call.arguments.append(
                    self._counted(jsontext.dumps(arguments).decode() if isinstance(arguments, dict) else arguments)
                )

    def tool_calls(self, turn: int) -> list[ToolCall]:
        return [
            ToolCall(
                id=call.id[:MAX_NAME_LENGTH] or f"call_{turn}_{position}",
                name=call.name[:MAX_NAME_LENGTH],
                arguments=replies.read_arguments("".join(call.arguments).strip() or "{}"),
            )
            for position, call in enumerate(self.calls)
        ]

    def _call_of(self, piece: _ToolCallDelta) -> _PartialToolCall:
        """Return the tool call that a delta belongs to, adding one if it is new.

        Some servers give every call the same index, or none. A new id then marks the next call.
        """
        call = next((each for each in reversed(self.calls) if each.index == piece.index), None)
        if call is None or (piece.function.name and call.name and (piece.id != call.id or not piece.id)):
            if len(self.calls) == MAX_TOOL_CALLS:
                raise Malformed(f"has more than {MAX_TOOL_CALLS:,} tool calls")
            self.calls.append(call := _PartialToolCall(piece.index, piece.id or ""))
        return call

    def _counted(self, text: str | None) -> str:
        self._size += len((text or "").encode(errors="replace"))
        if self._size > limits.PAYLOAD_BYTES:
            raise Malformed(f"is larger than the limit of {limits.in_words(limits.PAYLOAD_BYTES)}")
        return text or ""

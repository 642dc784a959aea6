"""This module puts streamed tool calls together, so that each is made once however a server has cut it up.

Servers give every call one index, or none, or a new one to each fragment. They repeat the name, the id or the
arguments so far, make up a new id for each fragment, or send `{}` first and the real arguments after it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import BaseModel

from ctxmesh import jsontext
from ctxmesh.engine.agents.replies import MAX_TOOL_CALLS, Malformed, read_arguments
from ctxmesh.jsontext import Json


class _Function(BaseModel):
    name: str | None = None
    arguments: str | dict[str, Json] | None = None


class Fragment(BaseModel):
    """One entry of a chunk's `tool_calls`."""

    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json = None

    @property
    def name(self) -> str:
        return (self.function and self.function.name) or ""

    @property
    def text(self) -> str:
        arguments = self.function and self.function.arguments
        return jsontext.dumps(arguments).decode() if isinstance(arguments, dict) else arguments or ""


@dataclass
class _Call:
    index: int | None
    id: str | None
    name: str = ""
    texts: list[str] = field(default_factory=list)
    extra_content: Json = None
    is_doubtful: bool = False
    """Only a new id marks it as a call of its own, so it needs arguments too."""

    @property
    def arguments(self) -> str:
        """The first of the ways to read the fragments that gives an object, or else all of them in a row."""
        joined = "".join(self.texts)
        if not self.texts or _is_object(joined):
            return joined
        if self.texts[0].strip() == "{}" and _is_object(rest := "".join(self.texts[1:])):
            return rest
        *earlier, last = self.texts
        repeats = all(map(last.startswith, earlier)) or read_arguments("".join(earlier)) == read_arguments(last)
        return last if repeats and _is_object(last) else joined

    def is_followed_by(self, fragment: Fragment) -> bool:
        """Tell whether the fragment begins another call, though it would seem to belong to this one."""
        if not (fragment.name and self.name):
            return False
        has_new_id = fragment.id not in (None, "", self.id)
        if fragment.name != self.name:  # or it is the rest of the name
            return has_new_id or bool(self.texts) or not self.id
        if has_new_id:
            return _is_object(self.arguments)
        if not fragment.text.lstrip().startswith("{"):
            return False
        so_far = read_arguments(self.arguments)
        return isinstance(so_far, dict) and so_far not in ({}, read_arguments(fragment.text))

    def add(self, fragment: Fragment) -> None:
        self.id, self.extra_content = self.id or fragment.id, self.extra_content or fragment.extra_content
        if fragment.name != self.name:
            self.name += fragment.name
        if fragment.text:
            self.texts.append(fragment.text)

    def as_json(self, index: int) -> Json:
        function = {"name": self.name, "arguments": self.arguments}
        return {"index": index, "id": self.id, "function": function, "extra_content": self.extra_content}


def assemble(fragments: Iterable[Fragment]) -> list[Json]:
    """Return the whole calls, as entries of `tool_calls`. Raise `Malformed` if there are too many."""
    calls: list[_Call] = []
    for fragment in fragments:
        call = _call_of(fragment, calls)
        if call is None or call.is_followed_by(fragment):
            if len(calls) == MAX_TOOL_CALLS:
                raise Malformed(f"has more than {MAX_TOOL_CALLS:,} tool calls")
            is_doubtful = call is not None and call.name == fragment.name
            calls.append(call := _Call(fragment.index, fragment.id, is_doubtful=is_doubtful))
        call.add(fragment)
    real = [call for call in calls if call.texts or (call.name and not call.is_doubtful)]
    return [call.as_json(index) for index, call in enumerate(real)]


def _call_of(fragment: Fragment, calls: list[_Call]) -> _Call | None:
    """Return the call that a fragment would seem to belong to."""
    same_index = [each for each in calls if each.index == fragment.index]
    same_id = [each for each in same_index or calls if fragment.id and each.id == fragment.id]
    candidates = same_id or same_index or ([] if fragment.id or fragment.name else calls)
    return candidates[-1] if candidates else None


def _is_object(text: str) -> bool:
    return text.rstrip().endswith("}") and isinstance(read_arguments(text), dict)

"""Holding the names in a tool policy against the tools that exist, since a misspelled gate would guard nothing."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ctxmesh.engine.agents.routing import ASK, DELEGATE, HAND_OFF
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import ToolPolicy

_NAMESPACE = re.compile(r".*(?:[./:]|__)", re.DOTALL)


@dataclass(frozen=True)
class Review:
    error: str | None
    """Why the run may make no call."""
    events: list[tuple[str, Json]]


def review(
    policy: ToolPolicy, offered: Collection[str], withheld: Collection[str] = (), servers: Collection[str] = ()
) -> Review:
    """Find the policy's names that match no tool. `withheld` tools exist, but the agent cannot call them."""
    known, events = {*offered, *withheld, DELEGATE, HAND_OFF, ASK}, []
    gated = [each if isinstance(each, str) else each.tool for each in policy.require_approval]
    unmatched = [
        (field, name)
        for field, names in (("deny", policy.deny), ("requireApproval", gated))
        for name in dict.fromkeys(names)
        if name not in known
    ]
    spellings = {tool: _Spelling(tool, servers) for tool in offered if unmatched and tool not in policy.deny}
    for field, name in unmatched:
        said, written = f"toolPolicy.{field} names {name!r}, which is no tool", _Spelling(name, servers)
        for tool, spelling in spellings.items():
            if written.resembles(spelling) and (field == "deny" or _rank(policy, tool) < _rank(policy, name)):
                return Review(f"{said}, but {tool!r} is one. Correct the name, or remove it.", [])
        events.append(warning("unmatched_name", f"{said} of this agent.", tool=name))
    return Review(None, events)


def warning(code: str, message: str, **about: str) -> tuple[str, Json]:
    """Return the event for something about an agent's tools that its author should know, and that stops no run."""
    return "tool_warning", {"code": code, **about, "message": message}


def _rank(policy: ToolPolicy, tool: str) -> int:
    approval = policy.approval_for(tool)
    return approval.strictness if approval else -1


class _Spelling:
    """A name without its case and separators, whole and as it would be without a prefix."""

    def __init__(self, name: str, servers: Collection[str]) -> None:
        self.name, self.whole = name.casefold(), _letters(name)
        bare = self.whole.removeprefix("mcp")
        stems = {each.removeprefix(_letters(server)) for server in servers for each in (self.whole, bare)}
        self.stems = {*stems, _letters(_NAMESPACE.sub("", name))} - {self.whole, ""}

    def resembles(self, tool: "_Spelling") -> bool:
        if "*" in self.name and fnmatchcase(tool.name, self.name):  # a policy has no wildcards
            return True
        return any(_within(one, other, min(len(one) // 4, len(other) // 4, 2)) for one, other in self._pairs(tool))

    def _pairs(self, tool: "_Spelling") -> Iterator[tuple[str, str]]:
        # Never two stems: `users.delete` is no misspelling of `orders.delete`.
        yield from ((each, tool.whole) for each in (self.whole, *self.stems))
        yield from ((self.whole, each) for each in tool.stems)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _within(one: str, other: str, edits: int) -> bool:
    """Tell whether so many letters, each added, dropped, changed or swapped, turn one word into the other."""
    if abs(len(one) - len(other)) > edits:
        return False
    at = next((index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)
    if at is None or not edits:
        return at is None
    one, other = one[at:], other[at:]
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[1::-1]:
        rests.append((one[2:], other[2:]))
    return any(_within(*rest, edits - 1) for rest in rests)

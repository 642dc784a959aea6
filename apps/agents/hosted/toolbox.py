"""This module offers a model its tools under names that every chat API accepts."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, count

from ctxmesh.engine.agents.replies import ToolCall
from ctxmesh.engine.agents.routing import DELEGATE, HAND_OFF
from ctxmesh.jsontext import Json

MAX_ALIAS_LENGTH = 64


class Toolbox:
    """The tools of one turn, each under an alias.

    Only the model sees an alias. Policies, approvals and events have the tool's own name.
    """

    def __init__(
        self, built_in: Sequence[Json], by_server: Mapping[str, Sequence[Json]], deny: Collection[str]
    ) -> None:
        self.functions = list(built_in)
        self._reserved = {DELEGATE, HAND_OFF, *(tool["name"] for tool in built_in)}
        self._origins: dict[str, tuple[str, str]] = {}
        for server, tools in by_server.items():
            for tool in tools:
                if tool["name"] not in (*deny, DELEGATE, HAND_OFF):
                    alias = self._free_alias(server, tool["name"])
                    self._origins[alias] = server, tool["name"]
                    self.functions.append({**tool, "name": alias})
        self._aliases = {origin: alias for alias, origin in self._origins.items()}

    def resolve(self, call: ToolCall) -> ToolCall:
        """Mark a call with the server that has its tool, if one has."""
        if origin := self._origins.get(call["name"]):
            return {**call, "server": origin[0], "name": origin[1]}
        return call

    def alias_of(self, call: ToolCall) -> str:
        return self._aliases.get((call.get("server", ""), call["name"])) or _plain(call["name"])

    def _free_alias(self, server: str, name: str) -> str:
        choices = map(_plain, chain([name, f"{server}_{name}"], (f"{number}_{name}" for number in count(2))))
        return next(each for each in choices if each not in self._origins and each not in self._reserved)


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:MAX_ALIAS_LENGTH] or "_"

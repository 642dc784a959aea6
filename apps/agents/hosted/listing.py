"""This module sorts the tools that an MCP server lists into those that a model can be offered and the rest."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

import jsonschema_rs
from mcp.client import MCPMessage, SendNext

from ctxmesh import jsontext
from ctxmesh.engine.agents.replies import MAX_NAME_LENGTH
from ctxmesh.jsontext import Json

# A schema that is valid in any of these is taken, since few say which they are written in.
_DRAFTS = (
    "https://json-schema.org/draft/2020-12/schema",
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-04/schema#",
)


@dataclass
class Listing:
    tools: dict[str, Json] = field(default_factory=dict)
    """Each has a `name`, a `description` and `parameters`."""
    malformed: dict[str, str] = field(default_factory=dict)
    """Why each of the others is left out, by its name."""

    async def sift(self, message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
        """Take in each page of tools, as client middleware. The library would refuse a page for one bad tool."""
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        sound = await asyncio.to_thread(lambda: list(filter(None, map(self._take, result["tools"]))))
        return {**result, "tools": [{"name": each["name"], "inputSchema": each["parameters"]} for each in sound]}

    def _take(self, listed: Json) -> Json:
        name = listed.get("name") if isinstance(listed, dict) else None
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH):
            self.malformed[str(name)[:MAX_NAME_LENGTH]] = f"its name is not text of 1 to {MAX_NAME_LENGTH} characters"
            return None
        schema, description = listed.get("inputSchema") or {}, listed.get("description")
        if not _describes_an_object(schema):
            self.malformed[name] = "its inputSchema is not the JSON Schema of an object"
            return None
        description = description if isinstance(description, str) else ""
        self.tools[name] = {"name": name, "description": description, "parameters": {"type": "object", **schema}}
        return self.tools[name]


def _describes_an_object(schema: Json) -> bool:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return False
    try:
        jsontext.check_depth(schema)
        return any(jsonschema_rs.meta.is_valid({**schema, "$schema": draft}) for draft in _DRAFTS)
    except ValueError:
        return False

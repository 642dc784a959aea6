"""This is the driver for hosted agents. A call is either one tool's, or a turn of the model with the tools on offer."""

from collections.abc import Coroutine
from typing import Any

from apps.agents.hosted import providers, sessions, tools
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Reply


def invoke(call: Invocation) -> Coroutine[Any, Any, Reply]:
    specs = call.spec.model.mcp_servers if call.spec.model else []
    servers = [sessions.take_up(call, each) for each in specs if not call.tool or call.tool["server"] == each.name]
    return tools.exchange(call, servers, providers.take_turn)

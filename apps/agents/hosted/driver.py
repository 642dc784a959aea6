"""This is the driver for hosted agents. A call is either one tool's, or a turn of the model with the tools on offer."""

from collections.abc import Coroutine
from typing import Any

from apps.agents.hosted import providers, tools
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Reply


def invoke(call: Invocation) -> Coroutine[Any, Any, Reply]:
    return tools.invoke(call, providers.take_turn)

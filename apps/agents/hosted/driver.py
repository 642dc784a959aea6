"""This is the driver for hosted agents. A turn lists the tools, asks the model, and reads its completion as a reply."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

from apps.agents.hosted import answers, deltas, prompt, providers, tools
from apps.agents.hosted.completion import Completion
from apps.agents.hosted.toolbox import Toolbox
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Done, Failed, Reply, ToolCalls
from ctxmesh.engine.usage import Usage
from ctxmesh.specs.modelroute import ModelRouteSpec


def invoke(call: Invocation) -> Coroutine[Any, Any, Reply]:
    return tools.invoke(call, _take_turn)


async def _take_turn(call: Invocation, toolbox: Toolbox) -> Reply:
    assert call.spec.model
    route = call.catalog.all(ModelRouteSpec)[call.spec.model.route_ref]
    async with deltas.publishing(call) as show:
        request = await asyncio.to_thread(prompt.request, call, toolbox)
        completion = await providers.complete(call, route.providers, request, show)
    if isinstance(completion, Reply):
        return completion
    reply = await asyncio.to_thread(_read, call, toolbox, completion)  # it may check a costly schema
    return replace(reply, usage=Usage(completion.usage.prompt_tokens, completion.usage.completion_tokens))


def _read(call: Invocation, toolbox: Toolbox, completion: Completion) -> Reply:
    """Return the reply that a completion stands for.

    A turn's `state` is the model's text. A turn with no calls is a repair: its text did not fit the schema.
    """
    text = answers.spoken(completion.text)
    if completion.calls:
        return ToolCalls([toolbox.resolve(each) for each in completion.tool_calls(len(call.turns))], text)
    if completion.refusal or completion.finish_reason == "content_filter":
        return Failed(f"The model refused: {completion.refusal or 'its content filter stopped it.'}")
    if not text and completion.finish_reason == "length":
        return Failed("The model ran out of tokens before it began its answer.")
    if call.output_schema is None:
        return Done(text)
    output, fault = answers.structured(text, call.output_schema)
    if fault is None or not call.checks_output:
        return Done(output)
    if all(turn["calls"] for turn in call.turns):
        return ToolCalls([], text)
    return Failed(f"Even after a repair turn: {fault}")

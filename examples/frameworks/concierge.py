"""The supervisor, in Pydantic AI.

The team's tools are external ones to it. A run of the model ends when it calls them, ctxmesh carries them out, and the
next call resumes from the messages in `state`. So a restart of this process loses no more than one turn.
"""

import json
import os
from collections.abc import AsyncIterator

import pydantic_ai as ai
from pydantic_ai.models.openai import OpenAIChatModel

from ctxmesh.kit import Call, Output, ToolCall, Tools, agent

assistant = ai.Agent(
    OpenAIChatModel(os.environ["MODEL"]),
    instructions=(
        "You greet travellers. For a question about a place, ask the guide and pass on what it says. "
        "When someone wants a trip planned, hand the conversation to the planner."
    ),
    output_type=[str, ai.DeferredToolRequests],
)


@agent
async def concierge(message: object, call: Call) -> AsyncIterator[str | Output[str] | Tools]:
    tools = [
        ai.ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.parameters)
        for tool in call.tools.values()
    ]
    if call.state:
        history = ai.ModelMessagesTypeAdapter.validate_python(call.state)
        results = ai.DeferredToolResults(calls=call.results())
    else:
        history, results = [as_message(**each) for each in call.chat()], None

    async with assistant.run_stream_events(
        message_history=history, deferred_tool_results=results, toolsets=[ai.ExternalToolset(tools)]
    ) as events:
        async for event in events:
            match event:
                case ai.PartStartEvent(part=ai.TextPart(content=text)):
                    yield text
                case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                    yield text
                case ai.AgentRunResultEvent():
                    result = event.result

    usage = result.usage
    call.spend(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cost)
    if isinstance(result.output, ai.DeferredToolRequests):
        calls = [
            ToolCall(id=each.tool_call_id, name=each.tool_name, arguments=each.args_as_dict())
            for each in result.output.calls
        ]
        yield Tools(*calls, state=json.loads(result.all_messages_json()))
    else:
        yield Output(result.output)


def as_message(role: str, content: str) -> ai.ModelMessage:
    if role == "user":
        return ai.ModelRequest([ai.UserPromptPart(content)])
    return ai.ModelResponse([ai.TextPart(content)])

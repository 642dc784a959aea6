"""A member that takes the conversation over, in the OpenAI Agents SDK."""

import os
from collections.abc import AsyncIterator

import agents
from openai import AsyncOpenAI

from ctxmesh.kit import Call, Output, agent

agents.set_tracing_disabled(True)  # or it sends every prompt to OpenAI, whoever serves the model

assistant = agents.Agent(
    name="planner",
    instructions="You plan a trip with the traveller, day by day.",
    model=agents.OpenAIChatCompletionsModel(os.environ["MODEL"], AsyncOpenAI()),
    model_settings=agents.ModelSettings(include_usage=True),
)


@agent
async def planner(message: object, call: Call) -> AsyncIterator[str | Output[str]]:
    result = agents.Runner.run_streamed(assistant, call.chat())
    try:
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta
    finally:
        result.cancel()  # it runs in a task of its own, which would outlive a cancelled run
        usage = result.context_wrapper.usage
        call.spend(usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens)
    yield Output(result.final_output)

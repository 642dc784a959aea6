"""A member, in LangGraph: a model and a tool of its own, in a loop."""

import os
from collections.abc import Iterator

from langchain_core.messages import AIMessageChunk, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from ctxmesh.kit import Call, Output, agent

INSTRUCTIONS = SystemMessage("You answer one question about a place, in at most three sentences.")
SEASONS = {"kyoto": "April and November", "lisbon": "May to October"}


def best_season(city: str) -> str:
    """Look up the best time of year to visit a city."""
    return SEASONS.get(city.lower(), "Unknown")


model = ChatOpenAI(model=os.environ["MODEL"], stream_usage=True).bind_tools([best_season])

graph = (
    StateGraph(MessagesState)
    .add_node("model", lambda state: {"messages": model.invoke([INSTRUCTIONS, *state["messages"]])})
    .add_node("tools", ToolNode([best_season]))
    .add_edge(START, "model")
    .add_conditional_edges("model", tools_condition)
    .add_edge("tools", "model")
    .compile()
)


@agent
def guide(task: object, call: Call) -> Iterator[str | Output[str]]:
    for mode, item in graph.stream({"messages": call.chat()}, stream_mode=["messages", "values"]):
        if mode == "values":
            answer = item["messages"][-1]
        elif isinstance(chunk := item[0], AIMessageChunk):
            if usage := chunk.usage_metadata:
                cached = usage.get("input_token_details", {}).get("cache_read", 0)
                call.spend(usage["input_tokens"], usage["output_tokens"], cached)
            yield chunk.text
    yield Output(answer.text)  # without what the model said on its way to the tool

"""LangGraph in this process. It writes a checkpoint to PostgreSQL before each next step, as ctxmesh commits one."""

import operator
from contextlib import asynccontextmanager
from functools import cache
from typing import Annotated, TypedDict
from uuid import uuid4

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import StateGraph
from langgraph.types import Send
from psycopg_pool import AsyncConnectionPool

from benchmarks.workloads import LANES


class State(TypedDict):
    latest: dict
    gathered: Annotated[list, operator.add]


def graph_of(work, call):
    async def step(state):
        return {"latest": await call(state["latest"])}

    async def item(input):
        return {"gathered": [await call(input)]}

    graph = StateGraph(State)
    if work.items:
        return graph.add_node(item).set_conditional_entry_point(lambda _: [Send("item", work.payload)] * work.items)
    return graph.add_sequence([(f"s{index}", step) for index in range(work.steps)]).set_entry_point("s0")


@asynccontextmanager
async def system(agent, platform):
    """Yield a function that makes one run of a workload, and returns its output."""
    pool = AsyncConnectionPool(platform.database_url, min_size=10, kwargs={"autocommit": True, "prepare_threshold": 0})
    async with pool, agent.caller() as call:
        await (checkpointer := AsyncPostgresSaver(pool)).setup()
        compiled = cache(lambda work: graph_of(work, call).compile(checkpointer))

        async def run(work):
            config = {"configurable": {"thread_id": uuid4().hex}, "max_concurrency": LANES}
            state = await compiled(work).ainvoke({"latest": work.payload}, config, durability="sync")
            return state["gathered" if work.items else "latest"]

        yield run

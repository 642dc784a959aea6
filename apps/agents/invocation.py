"""All that one call to an agent needs. It is gathered under the tree's lock, and used after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from apps.agents.replies import ToolCall
from apps.runs.models import Run
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog


class Turn(TypedDict):
    """An earlier reply that asked for tools."""

    state: Json
    calls: list[ToolCall]


@dataclass(frozen=True)
class Invocation:
    run: Run
    agent: str
    spec: AgentSpec
    catalog: Catalog
    key: str
    """Names this call. It is the same each time that the call is delivered."""
    until: float
    """The call's deadline, as a Unix time."""
    input: Json
    output_schema: Json = None
    checks_output: bool = True
    """False where the executor judges the output itself, as a planner's does."""
    history: Sequence[Json] = ()
    tools: Sequence[Json] = ()
    turns: Sequence[Turn] = ()
    """For a hosted agent all of them, and for any other the last."""
    extras: Mapping[str, Json] = field(default_factory=dict)
    """Further fields of the body, such as a planner's `agents`."""

    def body(self) -> Json:
        last = self.turns[-1] if self.turns else Turn(state=None, calls=[])
        optional = {
            "outputSchema": self.output_schema,
            "history": self.history or None,
            "tools": self.tools or None,
            "state": last["state"],
            "toolResults": [{"id": each["id"], "name": each["name"], **each["result"]} for each in last["calls"]]
            or None,
        }
        given = {key: value for key, value in optional.items() if value is not None}
        return {"input": self.input, "run": lineage(self.run), **given, **self.extras}


def lineage(run: Run) -> Json:
    """The `run` field of the body that an agent is sent."""
    parent_id = run.parent_id and str(run.parent_id)
    return {"id": str(run.id), "rootRunId": str(run.root_id), "parentRunId": parent_id, "spawnDepth": run.depth}

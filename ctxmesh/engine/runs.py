"""A run as plain data, and the JSON that users see of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict
from uuid import UUID

from ctxmesh.engine.usage import Usage
from ctxmesh.failures import FINAL, Failure, FailureType, Status, WaitReason
from ctxmesh.jsontext import Json
from ctxmesh.specs.budget import SpawnBudget
from ctxmesh.specs.catalog import Catalog

VERSION = 2
"""The version of the format of a run's stored state. Raise it, with a migration, when a key changes its meaning."""

ANY_EDITOR = "any_editor"
"""The `approver` of a question whose `by` is left out."""

PayloadName = Literal["input", "output", "output_schema", "reused"]


class Budget(TypedDict):
    fan_out: int
    depth: int
    total: int
    tokens: int | None
    cost: NotRequired[float]


class RunContext(TypedDict, total=False):
    """What a run is told when it is made. An executor that needs more extends it."""

    scopes: list[str]
    """The most that this run may exercise. Its agent's own list narrows it further."""
    path: list[str]
    """The agents that acted to get here, first to last. It is empty when a user did."""
    registry: str
    """The registry that this run's agent must still belong to."""
    home: str
    """For the root run of an agent: the registry that the agent belonged to when the run was made."""
    budget: Budget
    """The bounds on everything below this run."""
    known_cost: float
    """What has been spent of the budget's `cost`. Unlike `cost_usd`, it outlasts a cost that is unknown."""
    timeout: float
    retry: int
    """How many attempts at the same step came before this one."""
    retry_of: str
    """The attempt that came before this one."""
    labels: dict[str, str]
    """Those of its root. The key is left out if there are none."""
    forked_from: str
    forks: list[str]
    """The latest of its forks and retries. It is added to later."""
    approved: bool
    """A person has let it start. This too is added later."""
    uncounted: list[int]
    """The attempts whose calls have yet to be counted in its usage. Each claim adds one."""
    operation: str
    """What it is an attempt at, which all retries of one step, item or message share. Old runs go by their id."""
    body_of: str
    """For a body: the name of its workflow."""
    bodies: int
    """How many of it and its ancestors are bodies, which are no level of sub-runs."""
    message_id: str
    """The asynchronous message that this root delivers."""
    parent_span: str
    """The caller's span, for a root that continues a trace."""
    trace_flags: str


def budget_of(spec: SpawnBudget) -> Budget:
    budget = Budget(
        fan_out=spec.max_fan_out, depth=spec.max_spawn_depth, total=spec.max_total_spawns, tokens=spec.max_tokens
    )
    return {**budget, "cost": spec.max_cost_usd} if spec.max_cost_usd else budget


def labelled(labels: Mapping[str, str] | None) -> RunContext:
    return RunContext(labels=dict(labels)) if labels else RunContext()


def homed(catalog: Catalog, agent: str | None) -> RunContext:
    return RunContext(home=registry) if agent and (registry := catalog.registry_of(agent)) else RunContext()


class RunProperties:
    """What follows from a run's fields. The engine's `Run` and the Django model share it."""

    __slots__ = ()

    if TYPE_CHECKING:

        def __getattr__(self, field: str) -> Any: ...

    @property
    def label(self) -> str:
        return str(self.agent or self.workflow_name or self.kind)

    @property
    def workflow_name(self) -> str | None:
        """The stored workflow that it is a run of, or a body of."""
        name: str | None = self.context.get("body_of") if self.kind == "body" else self.workflow
        return name or None

    @property
    def operation_id(self) -> str:
        return str(self.context.get("operation") or self.id)

    @property
    def depth(self) -> int:
        return len(self.lineage) - int(self.context.get("bodies", 0))

    @property
    def is_final(self) -> bool:
        return self.status in FINAL

    @property
    def failure(self) -> Failure | None:
        if self.error is None:
            return None
        return Failure(FailureType(self.error["type"]), self.error["message"], self.error["node"])

    @property
    def usage(self) -> Usage:
        """What it and all the runs below it have used."""
        return Usage(self.input_tokens, self.output_tokens, self.cached_input_tokens, self.cost_usd)

    @property
    def hold_up(self) -> Json:
        """What the run waits for, as users are told."""
        if self.waiting_for is None and self.status == Status.QUEUED:
            return WaitReason.WORKER.because("It waits for a worker.")
        return self.waiting_for

    @property
    def span_id(self) -> str:
        return str(self.id.hex[16:])

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-{self.context.get('trace_flags', '01')}"

    def as_json(self, input: Json, output: Json) -> Json:
        return {
            "id": str(self.id),
            "namespace": self.namespace,
            "kind": self.kind,
            "workflow": self.workflow_name,
            "agent": self.agent,
            "step": self.step,
            "item": self.item,
            "status": self.status,
            "input": input,
            "output": output,
            "error": self.error,
            "requiresAction": self.action,
            "waitingFor": self.hold_up,
            "specHash": self.spec_hash,
            "agentRevision": self.agent_revision,
            "parentRunId": _text(self.parent_id),
            "rootRunId": str(self.root_id),
            "spawnDepth": self.depth,
            "conversationId": self.conversation_id,
            "traceId": self.trace_id,
            "user": self.username,
            "labels": self.context.get("labels", {}),
            "handoffFromRunId": _text(self.handoff_from_id),
            "handoffToRunId": _text(self.handoff_to_id),
            "forkedFromRunId": self.context.get("forked_from"),
            "forkRunIds": self.context.get("forks", []),
            "senderRunId": _text(self.sender_id),
            "messageId": self.context.get("message_id"),
            "usage": self.usage.as_json(),
            "createdAt": timestamp(self.created_at),
            "startedAt": timestamp(self.started_at),
            "finishedAt": timestamp(self.finished_at),
        }


@dataclass(slots=True, eq=False)
class Run(RunProperties):
    """One invocation of an agent, a workflow or a body of its steps. Only `transitions` changes its status."""

    id: UUID
    namespace: str
    kind: str
    executor: str
    user_id: int
    username: str
    trace_id: str
    stream_id: UUID
    root_id: UUID
    created_at: datetime
    context: RunContext
    state: dict[str, Json]
    """Its executor's progress. It is small, because every step loads it."""
    version: int = VERSION

    workflow: str | None = None
    agent: str | None = None
    step: str | None = None
    item: int | None = None
    """Its index among a map's items or a parallel's branches, or its iteration of a loop."""
    spec_hash: str | None = None
    pin_id: str | None = None
    agent_revision: int | None = None

    ordinal: int = 0
    """The `seq` of its first event, which orders the runs of a stream by birth."""
    parent_id: UUID | None = None
    position: int | None = None
    """Its index among its parent's children."""
    lineage: list[UUID] = field(default_factory=list)
    """Its ancestors, root first."""
    sender_id: UUID | None = None
    """The run whose asynchronous message this root delivers."""
    conversation_id: str | None = None
    handoff_from_id: UUID | None = None
    handoff_to_id: UUID | None = None

    status: str = ""
    """It is empty until the run's first transition, in the transaction that creates it."""
    error: Json = None
    action: Json = None
    """What a person is asked to decide."""
    approver: str | None = None
    """Who may decide that: `owner`, `editor` or `ANY_EDITOR`."""
    waiting_for: Json = None
    awaited_signal: str | None = None

    attempt: int = 0
    """Each claim raises it, which fences off the last claim."""
    worker_id: UUID | None = None
    lost_leases: int = 0
    due_at: datetime | None = None
    """When a worker should next look at it."""
    expires_at: datetime | None = None
    """When its own timeout ends."""
    deadline: datetime | None = None
    """That, or the earlier end of what it waits for."""

    children: int = 0
    open_children: int = 0
    spawns: int = 0
    """The sub-runs spent below it, at any depth."""
    delegations: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cost_usd: float | None = None
    span_pending: bool = False
    """It has ended, and its span is yet to be exported."""
    started_at: datetime | None = None
    finished_at: datetime | None = None

    payloads: dict[PayloadName, Json] = field(default_factory=dict, repr=False)
    """Those that are at hand. They can be large, so `UnitOfWork.payload` loads each only when it is needed."""
    stored: Any = field(default=None, repr=False)
    """The store's own note of what it loaded, by which it tells what has changed."""

    @property
    def is_parked(self) -> bool:
        """Whether it waits for a place under its agent's `maxConcurrency`."""
        return self.status == Status.QUEUED and self.due_at is None and self.agent is not None


@dataclass(frozen=True, slots=True)
class Event:
    stream_id: UUID
    seq: int
    root_id: UUID
    run_id: UUID
    type: str
    at: datetime
    data: Json


def event_json(event: Any) -> Json:
    """Render the engine's `Event`, or the Django model of the same fields."""
    at = timestamp(event.at)
    return {"seq": event.seq, "runId": str(event.run_id), "type": event.type, "at": at, "data": event.data}


def timestamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z") if moment else None


def _text(run_id: UUID | None) -> str | None:
    return str(run_id) if run_id else None

"""These models are the JSON that travels between the platform, its clients and its agents.

Fields that a later server adds are kept.
"""

import json
from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, RootModel
from pydantic.alias_generators import to_camel
from pydantic_core import to_jsonable_python

from ctxmesh.failures import AT_REST, FINAL, FailureType, Status
from ctxmesh.jsontext import Json


def plain(value: object) -> Json:
    """Return `value` as JSON data, with any pydantic models, dataclasses and dates in it converted."""
    return json.loads(json.dumps(value, default=_convert, allow_nan=False))


def _convert(value: object) -> Json:
    return value.as_json() if isinstance(value, Wire) else to_jsonable_python(value)


class Wire(BaseModel):
    """The base of these models, whose fields are snake_case in Python and camelCase in JSON."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, extra="allow", frozen=True)

    def as_json(self) -> Json:
        return plain(self.model_dump(by_alias=True, exclude_unset=True))


class Resource(Wire):
    """A stored manifest."""

    api_version: str
    kind: str
    metadata: dict[str, Json]
    spec: Json
    status: dict[str, Json]

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.name}"

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def fault(self) -> str | None:
        """Return why the resource cannot run, or None if it can."""
        validated = next(each for each in self.status["conditions"] if each["type"] == "Validated")
        return None if validated["status"] == "True" else str(validated["message"])

    @property
    def warnings(self) -> list[dict[str, str]]:
        """Return the resource's warnings, each with a `code` and a `message`."""
        return list(self.status.get("warnings", ()))


class Applied(Wire):
    items: list[Resource]
    changes: list[str]
    """For each item: `created`, `configured` or `unchanged`."""


class Revision(Wire):
    """A resource as one change left it."""

    revision: int
    at: datetime
    user: str | None = None
    """None for a change that came from Kubernetes."""
    origin: str = "api"
    """`api` or `kubernetes`."""
    change: str
    """`created`, `configured` or `deleted`."""
    changed_fields: list[str] = Field(default_factory=list)
    """The first ten places where it differs from the revision before, such as `spec.model.instructions`."""
    restores: int | None = None
    """For a rollback: the revision that it went back to."""
    manifest: Json = None
    """None for a deletion."""


class Usage(Wire):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    """Those of the input tokens that came from the provider's cache."""
    cost_usd: float | None = None
    """In US dollars. It is null if the cost of any of the tokens is unknown."""


class RunError(Wire):
    type: FailureType
    message: str
    node: str | None = None


class RequiredAction(Wire):
    kind: str
    """`plan_approval`, `step_approval`, `tool_approval`, or `input` for a question that takes an answer."""
    id: str | None = None
    plan: Json = None
    prompt: str | None = None
    """The question."""
    input: Json = None
    """What an approved step will get, or what an answer starts from."""
    answer_schema: Json = Field(None, alias="schema")
    """The JSON Schema that an answer must fit."""


class WaitingFor(Wire):
    reason: str
    """Such as `worker`, `agent_unavailable`, `retry` or `max_concurrency`."""
    message: str


class RunFailed(Exception):
    """The output of a run that has none was asked for."""

    def __init__(self, run: "Run") -> None:
        cause = f": {run.error.type}: {run.error.message}" if run.error else ""
        super().__init__(f"Run {run.id} is {run.status}{cause}")
        self.run = run


class Run(Wire):
    id: str
    namespace: str
    kind: str
    status: Status
    workflow: str | None = None
    agent: str | None = None
    step: str | None = None
    item: int | None = None
    input: Json = None
    output: Json = None
    error: RunError | None = None
    requires_action: RequiredAction | None = None
    waiting_for: WaitingFor | None = None
    spec_hash: str | None = None
    agent_revision: int | None = None
    """The revision of the agent that it uses, once it has started."""
    parent_run_id: str | None = None
    root_run_id: str | None = None
    spawn_depth: int = 0
    conversation_id: str | None = None
    trace_id: str | None = None
    user: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    """Those that its root was started with."""
    handoff_from_run_id: str | None = None
    handoff_to_run_id: str | None = None
    forked_from_run_id: str | None = None
    fork_run_ids: list[str] = Field(default_factory=list)
    """Its forks and retries, oldest first."""
    sender_run_id: str | None = None
    message_id: str | None = None
    """With `sender_run_id`, set on a run that delivers an asynchronous message."""
    usage: Usage = Usage()
    created_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def is_final(self) -> bool:
        return self.status in FINAL

    @property
    def is_at_rest(self) -> bool:
        """Tell whether the run is final, or waiting for a person."""
        return self.status in AT_REST

    def result(self) -> Json:
        """Return the output. Raise `RunFailed` unless the run has succeeded."""
        if self.status != Status.SUCCEEDED:
            raise RunFailed(self)
        return self.output


class Event(Wire):
    type: str
    run_id: str | None = None
    seq: int | None = None
    """None for what is only streamed and never stored, such as a model's text as it is written."""
    at: datetime | None = None
    data: dict[str, Json] = Field(default_factory=dict)


class Delta(Wire):
    """A piece of an answer that is being written."""

    run_id: str
    agent: str | None
    offset: int
    """The characters before it. At 0 the text begins afresh: another turn, agent or delivery has taken over."""
    text: str


class RecordedRun(Wire):
    parent: int | None = None
    """Its parent's index among the recording's runs."""
    kind: str
    name: str
    """Its agent or its workflow."""
    step: str | None = None
    item: int | None = None
    retry: int = 0
    status: str
    input: Json = None
    output: Json = None
    error: Json = None
    cause: str | None = None
    """Why the engine itself ended it: `unneeded` by its parent, its own `timeout`, or a `mismatch` with its schema."""
    was_called: bool = False
    spawns: int = 0
    """How many sub-runs were started below it."""
    usage: Json = None


class RecordedEvent(Wire):
    run: int
    """An index among the recording's runs."""
    type: str
    """`status`, `step` or `approval`."""
    at: datetime
    data: dict[str, Json]
    """A `step` event has the `output` of a question or of a wait for a signal, however large."""


class Recording(Wire):
    """What a replay needs of one finished run of a workflow."""

    id: str
    workflow: str
    pin_id: str
    specs: dict[str, Json] | None = None
    """The workflows that it started with, by name. Of a page's recordings with one `pinId`, only the first has them."""
    enclosing_fan_out: int | None = None
    """For a nested run that had no budget of its own: the `maxFanOut` of the budget around it."""
    output_schema: Json = None
    """What the step that ran it, if any did, held its output to."""
    runs: list[RecordedRun]
    """The run itself comes first. The list is empty if the run is too large to be replayed."""
    events: list[RecordedEvent]


class Conversation(Wire):
    id: str
    namespace: str | None = None
    team: str | None = None
    active_agent: str
    owner: str
    labels: dict[str, str] = Field(default_factory=dict)
    current_run_id: str | None = None
    """The run that is answering, if one is."""
    created_at: datetime | None = None


class Message(Wire):
    role: str
    content: Json = None
    agent: str | None = None


class DeadLetter(Wire):
    """An asynchronous message that could not be delivered."""

    id: str
    """The message's id."""
    namespace: str
    registry: str
    sender: str
    receiver: str
    envelope: dict[str, Json]
    payload: Json
    deliveries: int
    error: RunError
    """Of the last delivery."""
    run_id: str
    """The last delivery."""
    created_at: datetime


class Lineage(Wire):
    id: str
    root_run_id: str | None = None
    parent_run_id: str | None = None
    spawn_depth: int = 0
    operation_id: str | None = None
    """The same for every attempt at one step, item, hop or message, where `id` is not. Key side effects on it."""


class Tool(Wire):
    name: str
    description: str = ""
    parameters: Json = None


class ToolCall(Wire):
    name: str
    arguments: dict[str, Json]
    id: str = ""


class ToolResult(Wire):
    id: str
    name: str
    content: Json = None
    is_error: bool = False
    code: str | None = None


class ModelTurn(Wire):
    """One reply of a hosted agent's model, as the guardrails left it."""

    kind: Literal["model"]
    run_id: str
    provider: str
    model: str
    text: str
    tool_calls: list[ToolCall]
    finish_reason: str
    """`stop`, `tool_calls`, `length`, `content_filter` or `error`."""
    usage: Usage
    started_at: datetime
    finished_at: datetime


class ToolTurn(Wire):
    """One tool call that an agent asked for, as the guardrails left it."""

    kind: Literal["tool"]
    run_id: str
    id: str
    name: str
    server: str | None
    """The MCP server that has the tool."""
    arguments: Json
    approved: bool | None
    """What a person decided, if one was asked."""
    result: Json
    is_error: bool
    code: str | None
    """For an error: a failure's type, or the code of a refusal."""
    child_run_id: str | None
    """The sub-run that served a delegation."""
    started_at: datetime | None
    """It is null for a call that has not been made."""
    finished_at: datetime | None
    """It is null for a call that has no result. If that call has started, it may have had its effect."""


class Turn(RootModel[ModelTurn | ToolTurn]):
    """An entry in the record of an agent's run. `kind` tells which it is."""


class AgentRequest(Wire):
    """The body of `POST <endpoint>/invoke`."""

    input: Json
    run: Lineage
    output_schema: Json = None
    history: list[Message] = Field(default_factory=list)
    tools: list[Tool] = Field(default_factory=list)
    state: Json = None
    tool_results: list[ToolResult] = Field(default_factory=list)
    agents: list[Json] = Field(default_factory=list)
    """For a planner: the agents that its plan may use."""


class AgentReply(Wire):
    """What an agent answers: one of `output`, `tool_calls` and `error`."""

    output: Json = None
    tool_calls: list[ToolCall] | None = None
    state: Json = None
    error: RunError | None = None
    usage: Usage | None = None

    @classmethod
    def failure(cls, type: FailureType | str, message: str) -> Self:
        return cls(error=RunError(type=FailureType(type), message=message))

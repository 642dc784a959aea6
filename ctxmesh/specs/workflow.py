"""This module defines the spec of a Workflow.

What breaks its shape is malformed; the compiler decides whether the rest is sound.
"""

import hashlib
import json
import math
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, WithJsonSchema

from ctxmesh import patterns
from ctxmesh.jsontext import Json
from ctxmesh.shapes import Name, Shape
from ctxmesh.specs.approval import Approval, Approver
from ctxmesh.specs.budget import SpawnBudget

MAX_STEPS = 128
MAX_BRANCHES = 64
MAX_INPUT_KEYS = 256
MAX_EXPRESSION_LENGTH = 4096
YEAR_SECONDS = 366 * 24 * 3600
ANY_FAILURE = "*"


def _expression_or_literal(value: Any) -> Any:
    if isinstance(value, str):
        if len(value) > MAX_EXPRESSION_LENGTH:
            raise ValueError(f"should have at most {MAX_EXPRESSION_LENGTH} characters")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("should be a finite number")
    elif value is not None and not isinstance(value, int):
        raise ValueError("should be a CEL expression, a number, a boolean or null; put a CEL list or map in quotes")
    return value


def _few_keys(value: Any) -> Any:
    """Count the keys first, or pydantic would make an error for each of any number of them."""
    if isinstance(value, dict) and len(value) > MAX_INPUT_KEYS:
        raise ValueError(f"should have at most {MAX_INPUT_KEYS} items, not {len(value)}")
    return value


StepName = Annotated[str, Field(pattern=patterns.STEP_NAME, max_length=63)]
StepKind = Literal["call", "value", "decision", "wait", "ask", "map", "loop", "parallel"]
Completion = Literal["all", "any", "settled"]
Target = Annotated[str, Field(max_length=63)]
Expression = Annotated[str, Field(max_length=MAX_EXPRESSION_LENGTH)]
Seconds = Annotated[float, Field(gt=0, le=YEAR_SECONDS)]
Binding = Annotated[
    Any,
    AfterValidator(_expression_or_literal),
    WithJsonSchema({"anyOf": [{"type": each} for each in ("string", "number", "boolean", "null")]}),
]
Bindings = Annotated[dict[str, Binding], BeforeValidator(_few_keys)]
_BINDINGS: TypeAdapter[dict[str, Any]] = TypeAdapter(Bindings, config=ConfigDict(strict=True))
_PAUSE: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, le=YEAR_SECONDS, strict=True)])


def _one_or_keys(value: Any) -> Any:
    return _BINDINGS.validate_python(value) if isinstance(value, dict) else _expression_or_literal(value)


def _seconds_or_expression(value: Any) -> Any:
    return _expression_or_literal(value) if isinstance(value, str) else _PAUSE.validate_python(value)


# Each picks its union's member first, so that a fault is reported once and under its real path.
Computed = Annotated[str | bool | int | float | dict[str, Binding], BeforeValidator(_one_or_keys)]
SecondsOrExpression = Annotated[float | str, BeforeValidator(_seconds_or_expression)]


class Branch(Shape):
    """A conditional edge."""

    when: Expression
    """A CEL condition. It can read the output of its own step."""
    to: Target
    """The step to run if the condition holds. An empty name ends the path."""


class Map(Shape):
    """Runs a body for each item of a list. The output is the list of the body's outputs, in item order."""

    over: Expression
    """A CEL expression that gives the list."""
    as_: StepName = Field("item", alias="as")
    """The name under which the body's steps read their item."""
    do: Target
    """The first step of the body, which follows its own edges and catchers until its path ends."""
    parallelism: int = Field(1, ge=1, le=100_000)
    """How many items run at once, up to `budget.maxFanOut`."""
    join: Target = ""
    """The step that runs once, afterwards. Without it the path ends."""
    completion: Completion = "all"
    """`all` fails at the first failure. `any` keeps the first success and cancels the rest. `settled` runs every
    item, and gives `{output}` or `{error}` for each."""


class Parallel(Shape):
    """Runs several bodies at once. The output has each one's output under the name of its first step."""

    do: list[Target] = Field(min_length=1, max_length=MAX_BRANCHES)
    """The first step of each branch. As many run at once as `budget.maxFanOut` allows."""
    join: Target = ""
    """The step that runs once, afterwards. Without it the path ends."""
    completion: Completion = "all"
    """`all` fails at the first failure. `any` keeps the first success and cancels the rest. `settled` runs every
    branch, and gives `{output}` or `{error}` for each."""


class Loop(Shape):
    """Repeats a body until a condition holds. The output is that of the last iteration."""

    until: Expression
    """A CEL condition, tested after each iteration."""
    max_iterations: int = Field(ge=1, le=100_000)
    """After this many iterations the loop ends normally."""
    do: Target
    """The first step of the body, which follows its own edges and catchers until its path ends."""
    then: Target = ""
    """The step that runs afterwards. Without it the path ends."""


class Wait(Shape):
    """Waits for a time or for a signal, and holds no worker meanwhile. It sets one of its fields."""

    seconds: SecondsOrExpression | None = None
    """How long to wait, up to a year: a number, or a CEL expression that gives one."""
    until: Expression | None = None
    """A CEL expression that gives a timestamp, or RFC 3339 text, up to a year ahead."""
    signal: StepName | None = None
    """The name of a signal that is sent to the run. Its payload is the step's output."""


class Question(Shape):
    """Asks a person for the step's output, in a form that starts with the step's input."""

    prompt: str = Field(min_length=1, max_length=4096)
    """What the person is asked, as plain text."""
    by: Approver = None
    """Left out: any editor. `owner`: the run's owner, or an editor. `editor`: an editor who is not the owner."""


class StepApproval(Approval):
    """Who decides, and how long they have."""

    timeout_seconds: Seconds | None = None
    """If nobody has decided by then, the step fails as `timeout`."""


class Catcher(Shape):
    """Sends some kinds of failure to a handler, which can read them as `error`."""

    errors: list[Annotated[str, Field(max_length=63)]] = Field(min_length=1, max_length=16)
    """Any of timeout, cancelled, budget_exceeded, guardrail_denied, tool_error, agent_error, platform_error, or `*`."""
    next: Target
    """The step that handles the failure."""


def _boolean_or_approval(value: Any) -> Any:
    """Pick the union's member first, so that a fault is reported once and under its real path."""
    return value if isinstance(value, bool) else StepApproval.model_validate(value)


class Step(Shape):
    """One node of the graph. It does one thing, or is a decision: a step with only `branches`."""

    name: StepName
    """Unique in the workflow. Expressions read the step's output as `steps.<name>.output`."""
    agent_ref: Name | None = None
    """The agent to call: a member of the workflow's registry. Not used on a map or a loop."""
    workflow_ref: Name | None = None
    """In place of `agentRef`: another workflow of the same registry."""
    value: Computed | None = None
    """Compute the output and call nobody: one CEL expression, or one for each key."""
    wait: Wait | None = None
    """Wait for a time or for a signal."""
    ask: Question | None = None
    """Ask a person for the output."""
    input: Annotated[dict[str, Binding] | None, BeforeValidator(_few_keys)] = Field(None, max_length=MAX_INPUT_KEYS)
    """The step's input, with a CEL expression for each key. Default: the workflow's input, or a map's item."""
    output_schema: dict[str, Json] | None = None
    """A JSON Schema that the output must fit. Required if an expression reads the output, except of a `value`."""
    next: Target = ""
    """The step that follows. Without it the path ends."""
    branches: list[Branch] = Field([], max_length=MAX_BRANCHES)
    """Conditional edges, of which the first that holds is taken."""
    default: Target = ""
    """The step that follows when no branch holds. Without it the path ends."""
    map: Map | None = None
    """Fan out over a list."""
    loop: Loop | None = None
    """Repeat a body."""
    parallel: Parallel | None = None
    """Run several bodies at once."""
    retries: int = Field(0, ge=0, le=1000)
    """How many more attempts follow a failure."""
    retry_delay_seconds: float = Field(1.0, ge=0, le=YEAR_SECONDS)
    """The wait before the first retry. It doubles with each one."""
    timeout_seconds: Seconds | None = None
    """The longest that one attempt may take, its descendants included."""
    approval: Annotated[bool | StepApproval, BeforeValidator(_boolean_or_approval)] = False
    """Pause before this step until a person approves: `true`, which takes an editor, or `{by, timeoutSeconds}`."""
    catch: list[Catcher] = Field([], max_length=MAX_BRANCHES)
    """Where failures go once the retries are spent. The first match wins."""
    on_error: Target = ""
    """The step that handles any failure which `catch` does not."""

    @cached_property
    def kind(self) -> StepKind:
        """Return what the step does. A `call` runs an agent or a workflow."""
        kinds: tuple[StepKind, ...] = ("map", "loop", "parallel", "value", "wait", "ask")
        otherwise: StepKind = "call" if self.agent_ref or self.workflow_ref else "decision"
        return next((kind for kind in kinds if getattr(self, kind) is not None), otherwise)

    @property
    def is_plain(self) -> bool:
        """Tell whether it is a call with no edges or catchers. As a body, it needs no run but the one that it calls."""
        return self.kind == "call" and not (self.onward or self.branches or self.catch or self.on_error)

    @property
    def has_output(self) -> bool:
        return self.kind != "decision" and not (self.wait and self.wait.signal is None)

    @property
    def onward(self) -> str:
        """Return the step that follows a success when no branch holds, or an empty name if the path ends."""
        construct = self.map or self.parallel
        return self.next or self.default or (construct.join if construct else self.loop.then if self.loop else "")

    @property
    def can_end(self) -> bool:
        return not self.onward or any(not branch.to for branch in self.branches)

    @property
    def catchers(self) -> list[Catcher]:
        return [*self.catch, Catcher(errors=[ANY_FAILURE], next=self.on_error)] if self.on_error else self.catch

    @property
    def gate(self) -> StepApproval | None:
        if isinstance(self.approval, StepApproval):
            return self.approval
        return StepApproval() if self.approval else None

    @property
    def body(self) -> str | None:
        """Return the name of the step that this map or loop runs."""
        construct = self.map or self.loop
        return construct.do if construct else None

    @property
    def bodies(self) -> list[str]:
        """Return the first step of each body that this map, loop or parallel runs. Any other step has none."""
        if self.parallel:
            return self.parallel.do
        return [] if self.body is None else [self.body]


class WorkflowSpec(Shape):
    """A graph of agent calls whose routing is computed from their outputs."""

    registry_ref: Name
    """The AgentRegistry that every agent of the workflow must belong to."""
    description: str = Field("", max_length=4096)
    """What the workflow does, for people and for models that may delegate to it."""
    input_schema: dict[str, Json] | None = None
    """A JSON Schema that a run's input must fit. It types `input` in expressions."""
    steps: list[Step] = Field(min_length=1, max_length=MAX_STEPS)
    """The nodes of the graph."""
    start: Target = ""
    """The step that runs first. Default: the first in the list."""
    output: Computed | None = None
    """The run's output: one CEL expression, or one for each key. Default: the output of the last step."""
    budget: SpawnBudget = SpawnBudget()
    """Bounds on the sub-runs of one run. A nested run with none is bound only by the budgets around it."""
    timeout_seconds: Seconds | None = None
    """The longest that a run may take."""
    guests: bool = False
    """Users with the role `guest` may start it."""

    @cached_property
    def by_name(self) -> dict[str, Step]:
        """Return the steps by name. A name that is used twice, which is unsound, stands for its first step."""
        steps: dict[str, Step] = {}
        for step in self.steps:
            steps.setdefault(step.name, step)
        return steps

    @cached_property
    def bodies(self) -> frozenset[str]:
        """Return the names of the first steps of all bodies."""
        return frozenset(name for step in self.steps for name in step.bodies if name)

    @cached_property
    def workflow_refs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.workflow_ref for step in self.steps if step.workflow_ref))

    @property
    def first(self) -> Step:
        return self.by_name.get(self.start, self.steps[0])

    @cached_property
    def hash(self) -> str:
        """Return a digest that ignores key order, formatting and defaults that are spelled out."""
        canonical = self.model_dump(by_alias=True, exclude_defaults=True)
        for step in canonical["steps"]:  # a hash is stored, so each rule keeps the form that it was first hashed in
            if step.get("approval") in ({}, {"by": "owner"}):
                step["approval"] = {} if step["approval"] else True
        return _digest(canonical)

    @cached_property
    def fingerprint(self) -> str:
        """Return a digest that, unlike `hash`, tells a `budget` that spells out the defaults from one left out."""
        return _digest(self.written())

    @property
    def has_budget(self) -> bool:
        return "budget" in self.model_fields_set


def _digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()

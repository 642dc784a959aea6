"""This module defines the spec of a Workflow.

What breaks its shape is malformed; the compiler decides whether the rest is sound.
"""

import hashlib
import json
import math
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from ctxmesh import patterns
from ctxmesh.jsontext import Json
from ctxmesh.shapes import Name, Shape
from ctxmesh.specs.approval import Approval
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
Target = Annotated[str, Field(max_length=63)]
Expression = Annotated[str, Field(max_length=MAX_EXPRESSION_LENGTH)]
Seconds = Annotated[float, Field(gt=0, le=YEAR_SECONDS)]
Binding = Annotated[
    Any,
    AfterValidator(_expression_or_literal),
    WithJsonSchema({"anyOf": [{"type": each} for each in ("string", "number", "boolean", "null")]}),
]


class Branch(Shape):
    """A conditional edge."""

    when: Expression
    """A CEL condition. It can read the output of its own step."""
    to: Target
    """The step to run if the condition holds. An empty name ends the workflow."""


class Map(Shape):
    """Runs one step for each item of a list. The output is the list of that step's outputs, in item order."""

    over: Expression
    """A CEL expression that gives the list."""
    as_: StepName = Field("item", alias="as")
    """The name under which the body's `input` reads its item."""
    do: Target
    """The body: a step with no edges or catchers of its own."""
    parallelism: int = Field(1, ge=1, le=100_000)
    """How many items run at once, up to `budget.maxFanOut`."""
    join: Target = ""
    """The step that runs once, afterwards. Without it the workflow ends."""
    completion: Literal["all", "any"] = "all"
    """`all` fails at the first failure. `any` keeps the first success and cancels the rest."""


class Loop(Shape):
    """Repeats one step until a condition holds. The output is that of the last iteration."""

    until: Expression
    """A CEL condition, tested after each iteration."""
    max_iterations: int = Field(ge=1, le=100_000)
    """After this many iterations the loop ends normally."""
    do: Target
    """The body: a step with no edges or catchers of its own."""
    then: Target = ""
    """The step that runs afterwards. Without it the workflow ends."""


class Catcher(Shape):
    """Sends some kinds of failure to a handler, which can read them as `error`."""

    errors: list[Annotated[str, Field(max_length=63)]] = Field(min_length=1, max_length=16)
    """Any of timeout, cancelled, budget_exceeded, guardrail_denied, tool_error, agent_error, platform_error, or `*`."""
    next: Target
    """The step that handles the failure."""


def _boolean_or_approval(value: Any) -> Any:
    """Pick the union's member first, so that a fault is reported once and under its real path."""
    return value if isinstance(value, bool) else Approval.model_validate(value)


class Step(Shape):
    """One node of the graph. It sets at most one of `next`, `branches`, `map` and `loop`."""

    name: StepName
    """Unique in the workflow. Expressions read the step's output as `steps.<name>.output`."""
    agent_ref: Name | None = None
    """The agent to call: a member of the workflow's registry. Not used on a map or a loop."""
    workflow_ref: Name | None = None
    """In place of `agentRef`: another workflow of the same registry."""
    input: Annotated[dict[str, Binding] | None, BeforeValidator(_few_keys)] = Field(None, max_length=MAX_INPUT_KEYS)
    """The step's input, with a CEL expression for each key. Default: the workflow's input, or a map body's item."""
    output_schema: dict[str, Json] | None = None
    """A JSON Schema that the output must fit. Required if an expression reads the output."""
    next: Target = ""
    """The step that follows. Without it the workflow ends."""
    branches: list[Branch] = Field([], max_length=MAX_BRANCHES)
    """Conditional edges, of which the first that holds is taken."""
    default: Target = ""
    """The step that follows when no branch holds. Without it the workflow ends."""
    map: Map | None = None
    """Fan out over a list."""
    loop: Loop | None = None
    """Repeat a step."""
    retries: int = Field(0, ge=0, le=1000)
    """How many more attempts follow a failure."""
    retry_delay_seconds: float = Field(1.0, ge=0, le=YEAR_SECONDS)
    """The wait before the first retry. It doubles with each one."""
    timeout_seconds: Seconds | None = None
    """The longest that one attempt may take, its descendants included."""
    approval: Annotated[bool | Approval, BeforeValidator(_boolean_or_approval)] = False
    """Pause before this step until a person approves: `true`, which takes an editor, or `{by}`."""
    catch: list[Catcher] = Field([], max_length=MAX_BRANCHES)
    """Where failures go once the retries are spent. The first match wins."""
    on_error: Target = ""
    """The step that handles any failure which `catch` does not."""

    @property
    def catchers(self) -> list[Catcher]:
        return [*self.catch, Catcher(errors=[ANY_FAILURE], next=self.on_error)] if self.on_error else self.catch

    @property
    def gate(self) -> Approval | None:
        if isinstance(self.approval, Approval):
            return self.approval
        return Approval() if self.approval else None

    @property
    def body(self) -> str | None:
        """Return the name of the step that this map or loop runs."""
        construct = self.map or self.loop
        return construct.do if construct else None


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
    budget: SpawnBudget = SpawnBudget()
    """Bounds on the sub-runs of one run. A nested run with none is bound only by the budgets around it."""
    timeout_seconds: Seconds | None = None
    """The longest that a run may take."""

    @cached_property
    def by_name(self) -> dict[str, Step]:
        """Return the steps by name. A name that is used twice, which is unsound, stands for its first step."""
        steps: dict[str, Step] = {}
        for step in self.steps:
            steps.setdefault(step.name, step)
        return steps

    @cached_property
    def bodies(self) -> frozenset[str]:
        """Return the names of the steps that maps and loops run."""
        return frozenset(step.body for step in self.steps if step.body)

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
        """Return a digest that, unlike `hash`, tells a default that is spelled out from one left out, as `budget`
        needs.
        """
        return _digest(self.written())

    @property
    def has_budget(self) -> bool:
        return "budget" in self.model_fields_set


def _digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()

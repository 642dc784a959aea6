"""This module finds the types of a workflow's variables, from its schemas."""

from collections.abc import Mapping
from dataclasses import replace

from ctxmesh.specs.workflow import Map, Step, WorkflowSpec
from ctxmesh.workflow.cel.limits import ExpressionError
from ctxmesh.workflow.cel.parser import parse
from ctxmesh.workflow.cel.schema_types import schema_type
from ctxmesh.workflow.cel.typecheck import Variables, typecheck
from ctxmesh.workflow.cel.types import DYN, ListType, Opaque, Type, join
from ctxmesh.workflow.graph import final_steps

MAX_WORKFLOW_NESTING = 32


def variables_of(spec: WorkflowSpec, workflows: Mapping[str, WorkflowSpec]) -> Variables:
    outputs = _Outputs(workflows)
    return Variables(
        input=DYN if spec.input_schema is None else schema_type(spec.input_schema),
        outputs={name: outputs.of_step(spec, step) for name, step in spec.by_name.items()},
    )


def with_item(variables: Variables, fan_out: Map) -> Variables:
    """Return the variables of a map's body."""
    try:
        over = typecheck(parse(fan_out.over), variables).type
    except ExpressionError:
        over = DYN
    return replace(variables, items={**variables.items, fan_out.as_: over.element() if over.kind == "list" else DYN})


class _Outputs:
    def __init__(self, workflows: Mapping[str, WorkflowSpec]) -> None:
        self._workflows = workflows
        self._known: dict[str, Type | None] = {}

    def of_step(self, spec: WorkflowSpec, step: Step, nesting: int = 0) -> Type:
        if step.body is None:
            return self._of_call(step, nesting) or Opaque(step.name)
        body = spec.by_name.get(step.body)
        each = DYN if body is None else self._of_call(body, nesting) or Opaque(body.name)
        if not step.map:
            return each
        # A step of another workflow is not for this one's author to mend.
        return ListType(DYN if nesting and isinstance(each, Opaque) else each)

    def _of_call(self, step: Step, nesting: int) -> Type | None:
        if step.output_schema is not None:
            return schema_type(step.output_schema)
        return self._of_workflow(step.workflow_ref, nesting + 1) if step.workflow_ref else None

    def _of_workflow(self, name: str, nesting: int) -> Type | None:
        """Return the type of a workflow's output, or None unless every step that it can end with has a schema."""
        if name not in self._workflows or nesting > MAX_WORKFLOW_NESTING:
            return DYN
        if name not in self._known:
            self._known[name] = DYN  # what a cycle of references finds
            spec = self._workflows[name]
            ends = [self.of_step(spec, step, nesting) for step in final_steps(spec)]
            self._known[name] = None if any(isinstance(end, Opaque) for end in ends) else join(ends)
        return self._known[name]

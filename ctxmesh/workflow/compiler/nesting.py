"""This pass warns if a step gives a nested workflow an input that its `inputSchema` is sure to refuse."""

from collections.abc import Iterator, Mapping

from ctxmesh.errors import Fault
from ctxmesh.specs.verdicts import Advice
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.bodies import Layout
from ctxmesh.workflow.cel.schema_types import schema_type
from ctxmesh.workflow.cel.types import DYN, comparable
from ctxmesh.workflow.cel.variables import WorkflowTypes


def nested_input_warnings(
    spec: WorkflowSpec, workflows: Mapping[str, WorkflowSpec], layout: Layout, types: WorkflowTypes
) -> Iterator[Advice]:
    for index, step in enumerate(spec.steps):
        nested = workflows.get(step.workflow_ref or "")
        if step.input is None or nested is None or nested.input_schema is None:
            continue
        at, whose = ("spec", "steps", index, "input"), f"the inputSchema of workflow {step.workflow_ref!r}"
        required, wanted = nested.input_schema.get("required"), schema_type(nested.input_schema)
        faults = []
        if isinstance(required, list) and (missing := [key for key in map(str, required) if key not in step.input]):
            faults.append(Fault(at, f"lacks {', '.join(map(repr, missing[:10]))}, which {whose} requires"))
        body = next((each for each in layout.bodies if any(step is held for held in each.steps)), layout.top)
        items = types.in_body(body).items
        for key, computed in step.input.items():
            given, declared = types.of_computed(computed, items), wanted.field(key) or DYN
            if not comparable(given, declared):
                faults.append(Fault((*at, key), f"is of type {given.name()}, but {whose} takes {declared.name()}"))
        yield from (Advice("input_does_not_fit", str(fault), fault.path) for fault in faults)

"""This pass checks the rules for steps and edges."""

from collections.abc import Iterator

from ctxmesh.errors import Fault, Path, did_you_mean
from ctxmesh.failures import FailureType
from ctxmesh.schemas import TOO_COSTLY, schema_faults
from ctxmesh.specs.verdicts import Advice
from ctxmesh.specs.workflow import ANY_FAILURE, Step, WorkflowSpec
from ctxmesh.workflow.cel.spelling import suggestion
from ctxmesh.workflow.compiler.flow import Flow
from ctxmesh.workflow.graph import edges

CATCH_CODES = (*(each.value for each in FailureType), ANY_FAILURE)


def structure_faults(spec: WorkflowSpec) -> Iterator[Fault]:
    def no_such_step(name: str) -> str:
        return f"there is no step {name!r}{suggestion(name, spec.by_name)}"

    yield from _schema_faults(spec)
    if spec.start and spec.start not in spec.by_name:
        yield Fault(("spec", "start"), no_such_step(spec.start))
    for edge in edges(spec):
        if edge.target not in spec.by_name:
            yield Fault(edge.path, no_such_step(edge.target))
        elif edge.kind == "body" and (extras := _routing_fields(spec.by_name[edge.target])):
            yield Fault(
                edge.path,
                f"step {edge.target!r} is a body, so it can have no edges or catchers, but it sets "
                f"{' and '.join(extras)}; for a longer body, give it a workflowRef",
            )
    for index, step in enumerate(spec.steps):
        at = ("spec", "steps", index)
        if spec.by_name[step.name] is not step:
            yield Fault((*at, "name"), f"duplicate step name {step.name!r}")
        yield from _work_faults(step, at)
        yield from _catch_faults(step, at)


def structure_warnings(spec: WorkflowSpec, flow: Flow) -> Iterator[Advice]:
    for index, step in enumerate(spec.steps):
        at = ("spec", "steps", index)
        if not flow.can_run(step.name):
            yield Advice("unreachable_step", f"no path from step {spec.first.name!r} leads to step {step.name!r}", at)
        if step.map and step.map.parallelism > spec.budget.max_fan_out:
            yield Advice(
                "parallelism_capped",
                f"step {step.name!r} asks for {step.map.parallelism} items at once, but budget.maxFanOut allows "
                f"{spec.budget.max_fan_out}",
                (*at, "map", "parallelism"),
            )


def _constructs(step: Step) -> list[str]:
    branching = "branches" if step.branches else "default"
    constructs = {"next": step.next, branching: step.branches or step.default, "map": step.map, "loop": step.loop}
    return [name for name, value in constructs.items() if value]


def _catching(step: Step) -> list[str]:
    return [name for name, value in {"catch": step.catch, "onError": step.on_error}.items() if value]


def _routing_fields(step: Step) -> list[str]:
    return _constructs(step) + _catching(step)


def _schema_faults(spec: WorkflowSpec) -> Iterator[Fault]:
    outputs = [(step.output_schema, ("spec", "steps", index, "outputSchema")) for index, step in enumerate(spec.steps)]
    for schema, at in [(spec.input_schema, ("spec", "inputSchema")), *outputs]:
        for fault in schema_faults(schema, at) if schema is not None else ():
            yield fault
            if fault.message == TOO_COSTLY:  # each further one could take as long to find
                return


def _work_faults(step: Step, at: Path) -> Iterator[Fault]:
    if len(constructs := _constructs(step)) > 1:
        hint = "; to go on after a map use map.join, and after a loop, loop.then" if step.body and step.next else ""
        yield Fault(
            at, f"step {step.name!r} sets more than one control-flow construct: {' and '.join(constructs)}{hint}"
        )
    if step.body is None:
        if not step.agent_ref and not step.workflow_ref:
            yield Fault(at, f"step {step.name!r} needs an agentRef, a workflowRef, a map or a loop")
        if step.agent_ref and step.workflow_ref:
            yield Fault(at, f"step {step.name!r} sets both agentRef and workflowRef; keep one")
        return
    if not step.body:
        yield Fault((*at, "map" if step.map else "loop", "do"), "must name the step that is the body")
    if step.workflow_ref:
        yield Fault((*at, "workflowRef"), "a map or a loop runs only its body; move this to the step that `do` names")
    if step.map and step.map.as_ in ("input", "steps"):
        yield Fault((*at, "map", "as"), f"{step.map.as_!r} is already a variable; choose another name")


def _catch_faults(step: Step, at: Path) -> Iterator[Fault]:
    if step.body is not None:
        for field in _catching(step):
            yield Fault(
                (*at, field),
                f"{field} is not supported on a map or a loop; move the map or loop into a workflow of its own, "
                "and catch on the step that runs that workflow",
            )
    for index, catcher in enumerate(step.catch):
        if not catcher.next:
            yield Fault((*at, "catch", index, "next"), "must name the step that handles the failure")
        for position, code in enumerate(catcher.errors):
            if code not in CATCH_CODES:
                hint = did_you_mean(code, CATCH_CODES) or f" (the codes are {', '.join(CATCH_CODES)})"
                yield Fault((*at, "catch", index, "errors", position), f"unknown failure code {code!r}{hint}")

"""This pass checks the rules for steps, edges and bodies."""

from collections.abc import Iterator

from ctxmesh.errors import Fault, Path, did_you_mean
from ctxmesh.failures import FailureType
from ctxmesh.schemas import TOO_COSTLY, schema_faults
from ctxmesh.specs.verdicts import Advice
from ctxmesh.specs.workflow import ANY_FAILURE, Step, StepKind, WorkflowSpec
from ctxmesh.spelling import suggestion
from ctxmesh.workflow.bodies import MAX_BODY_DEPTH, Body, Layout
from ctxmesh.workflow.graph import Edge, edges

CATCH_CODES = (*(each.value for each in FailureType), ANY_FAILURE)

_WORK = ("agentRef", "workflowRef", "value", "wait", "ask")
_UNUSED: dict[StepKind, tuple[str, ...]] = {
    "value": ("input", "retries", "timeoutSeconds"),
    "decision": ("input", "outputSchema", "retries", "timeoutSeconds"),
    "wait": ("input", "retries"),
    "ask": ("retries",),
    "parallel": ("input", "outputSchema"),
}
"""The fields that a kind of step would ignore."""


def structure_faults(spec: WorkflowSpec, layout: Layout) -> Iterator[Fault]:
    def no_such_step(name: str) -> str:
        return f"there is no step {name!r}{suggestion(name, spec.by_name)}"

    yield from _schema_faults(spec)
    if spec.start and spec.start not in spec.by_name:
        yield Fault(("spec", "start"), no_such_step(spec.start))
    for edge in edges(spec):
        if edge.target not in spec.by_name:
            yield Fault(edge.path, no_such_step(edge.target))
        elif problem := (_body_problem if edge.kind == "body" else _crossing)(edge, layout):
            yield Fault(edge.path, problem)
    for index, step in enumerate(spec.steps):
        at = ("spec", "steps", index)
        if spec.by_name[step.name] is not step:
            yield Fault((*at, "name"), f"duplicate step name {step.name!r}")
        yield from _work_faults(step, at)
        yield from _catch_faults(step, at)
        yield from _hidden_step_faults(step, layout, at)


def structure_warnings(spec: WorkflowSpec, layout: Layout) -> Iterator[Advice]:
    reachable, lanes = {step.name for step in layout.top.all_steps()}, spec.budget.max_fan_out
    for index, step in enumerate(spec.steps):
        at = ("spec", "steps", index)
        if step.name not in reachable:
            yield Advice("unreachable_step", f"no path from step {spec.first.name!r} leads to step {step.name!r}", at)
        ignorable = {"agentRef": step.agent_ref or None, "input": step.input, "outputSchema": step.output_schema}
        for field, value in ignorable.items():
            if step.body is not None and value is not None:
                message = f"the {field} of {step.kind} {step.name!r} is ignored; move it to a step of its body"
                yield Advice("ignored_field", message, (*at, field))
        capped = f"at once, but budget.maxFanOut allows {lanes}"
        if step.map and step.map.parallelism > lanes:
            message = f"step {step.name!r} asks for {step.map.parallelism} items {capped}"
            yield Advice("parallelism_capped", message, (*at, "map", "parallelism"))
        if step.parallel and len(step.parallel.do) > lanes:
            message = f"step {step.name!r} asks for {len(step.parallel.do)} branches {capped}"
            yield Advice("parallelism_capped", message, (*at, "parallel", "do"))


def _body_problem(edge: Edge, layout: Layout) -> str | None:
    body = layout.body(edge.source, edge.target)
    if body is None and (home := layout.home.get(edge.target)):
        return (
            f"step {edge.target!r} is a body, but it is also {_place(home)}; "
            "no edge may lead into a body, and two steps cannot share one"
        )
    if body and body.depth == MAX_BODY_DEPTH + 1:
        return f"bodies nest more than {MAX_BODY_DEPTH} deep here; move some into a workflow of their own"
    return None


def _crossing(edge: Edge, layout: Layout) -> str | None:
    source, target = layout.home.get(edge.source), layout.home.get(edge.target)
    if source is None or target is None or source is target:
        return None
    return (
        f"step {edge.source!r} is {_place(source)}, and step {edge.target!r} is {_place(target)}; no edge may lead "
        "into or out of a body, which ends where its path does"
    )


def _place(body: Body) -> str:
    if body.owner is None:
        return "on the workflow's own path"
    which = f"the branch {body.first!r}" if body.owner.parallel else "the body"
    return f"in {which} of {body.owner.kind} {body.owner.name!r}"


def _constructs(step: Step) -> list[str]:
    branching = "branches" if step.branches else "default"
    constructs: dict[str, object] = {"next": step.next, branching: step.branches or step.default}
    constructs |= {"map": step.map, "loop": step.loop, "parallel": step.parallel}
    return [name for name, value in constructs.items() if value]


def _schema_faults(spec: WorkflowSpec) -> Iterator[Fault]:
    outputs = [(step.output_schema, ("spec", "steps", index, "outputSchema")) for index, step in enumerate(spec.steps)]
    for schema, at in [(spec.input_schema, ("spec", "inputSchema")), *outputs]:
        for fault in schema_faults(schema, at) if schema is not None else ():
            yield fault
            if fault.message == TOO_COSTLY:  # each further one could take as long to find
                return


def _work_faults(step: Step, at: Path) -> Iterator[Fault]:
    given = step.model_dump(by_alias=True, exclude_defaults=True)
    if len(constructs := _constructs(step)) > 1:
        onward = "loop.then" if step.loop else f"{step.kind}.join"
        hint = f"; to go on after a {step.kind}, use {onward}" if step.bodies and step.next else ""
        yield Fault(
            at, f"step {step.name!r} sets more than one control-flow construct: {' and '.join(constructs)}{hint}"
        )
    work = [field for field in _WORK if field in given]
    if step.bodies:
        yield from _owner_faults(step, work, at)
    elif len(work) > 1:
        yield Fault(at, f"step {step.name!r} sets both {work[0]} and {work[1]}; keep one")
        return
    elif not work and not step.branches:
        yield Fault(at, f"step {step.name!r} needs one of {', '.join(_WORK)}, map, loop, parallel and branches")
        return
    for field in _UNUSED.get(step.kind, ()):
        if field in given:
            yield Fault((*at, field), f"means nothing on this kind of step ({step.kind}); remove it")
    if step.wait and len(step.wait.model_dump(exclude_none=True)) != 1:
        yield Fault((*at, "wait"), "must set exactly one of seconds, until and signal")
    elif step.wait and not step.has_output and step.output_schema is not None:
        yield Fault((*at, "outputSchema"), "a wait for a time has no output; remove it")


def _owner_faults(step: Step, work: list[str], at: Path) -> Iterator[Fault]:
    for index, first in enumerate(step.bodies):
        path = (*at, "parallel", "do", index) if step.kind == "parallel" else (*at, step.kind, "do")
        if not first:
            yield Fault(path, "must name the step that the body starts with")
        elif first in step.bodies[:index]:
            yield Fault(path, f"names the branch {first!r} twice")
    for field in work:
        if field != "agentRef" or step.parallel:  # a map or a loop may name an agent, which it ignores
            yield Fault((*at, field), f"a {step.kind} runs only its body; move this to a step that `do` names")
    if step.map and step.map.as_ in ("input", "steps"):
        yield Fault((*at, "map", "as"), f"{step.map.as_!r} is already a variable; choose another name")


def _hidden_step_faults(step: Step, layout: Layout, at: Path) -> Iterator[Fault]:
    """Refuse an item's name that would hide the output of one step of a body from the others."""
    names = [each.name for each in layout.within(step)][1:] if step.map else []
    if step.map and len(names) > 1 and step.map.as_ in names:
        message = f"{step.map.as_!r} is also a step of the body, whose output it would hide; choose another name"
        yield Fault((*at, "map", "as"), message)


def _catch_faults(step: Step, at: Path) -> Iterator[Fault]:
    for field, value in {"catch": step.catch, "onError": step.on_error}.items():
        if value and step.bodies:
            yield Fault(
                (*at, field),
                f"{field} is not supported on a map, a loop or a parallel; catch on the steps of its body, "
                "or use completion: settled",
            )
    for index, catcher in enumerate(step.catch):
        if not catcher.next:
            yield Fault((*at, "catch", index, "next"), "must name the step that handles the failure")
        for position, code in enumerate(catcher.errors):
            if code not in CATCH_CODES:
                hint = did_you_mean(code, CATCH_CODES) or f" (the codes are {', '.join(CATCH_CODES)})"
                yield Fault((*at, "catch", index, "errors", position), f"unknown failure code {code!r}{hint}")

"""This module checks that an output is one that a step could have given, as a fork must before it reuses one."""

from ctxmesh import schemas
from ctxmesh.errors import Fault, Path
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.bodies import Body, Layout


def output_mismatches(layout: Layout, step: Step, output: Json, at: Path) -> list[Fault]:
    """Return where an output is not one that the step could have given."""
    bodies, construct = layout.bodies_of(step.name), step.map or step.parallel
    if not bodies:
        return schemas.mismatches(step.output_schema or {}, output, at)
    if construct is None:
        return _mismatches_of_body(layout, bodies[0], output, at)
    required = step.bodies if step.parallel and construct.completion != "any" else []
    if wrong := schemas.mismatches({"type": "array" if step.map else "object", "required": required}, output, at):
        return wrong
    results: list[tuple[Body, Json, Path]]
    if step.map:
        results = [(bodies[0], each, (*at, item)) for item, each in enumerate(output)]
    else:
        results = [(body, output[body.first], (*at, body.first)) for body in bodies if body.first in output]
    faults = []
    for body, result, path in results:
        if construct.completion != "settled":
            faults += _mismatches_of_body(layout, body, result, path)
        elif not isinstance(result, dict) or result.keys() not in ({"output"}, {"error"}):
            faults.append(Fault(path, "should have either an output or an error"))
        elif "output" in result:
            faults += _mismatches_of_body(layout, body, result["output"], (*path, "output"))
    return faults


def _mismatches_of_body(layout: Layout, body: Body, output: Json, at: Path) -> list[Fault]:
    return min((output_mismatches(layout, end, output, at) for end in body.ends), key=len, default=[])

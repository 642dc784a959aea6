"""This pass checks each expression where it is evaluated: its types, and whether what it reads is there by then."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from ctxmesh.errors import Fault, Path
from ctxmesh.specs.verdicts import Advice
from ctxmesh.specs.workflow import Computed, Step, WorkflowSpec
from ctxmesh.workflow.bodies import Body, Layout
from ctxmesh.workflow.cel.doubts import doubts
from ctxmesh.workflow.cel.limits import ExpressionError
from ctxmesh.workflow.cel.parser import parse
from ctxmesh.workflow.cel.typecheck import Findings, Variables, typecheck
from ctxmesh.workflow.cel.types import Opaque
from ctxmesh.workflow.cel.values import NUMBERS
from ctxmesh.workflow.cel.variables import WorkflowTypes
from ctxmesh.workflow.compiler.flow import END, Flow, Point
from ctxmesh.workflow.compiler.nesting import nested_input_warnings

MAX_EXPRESSION_TOKENS = 200_000
MAX_DOUBTS = 100
"""A doubt does not stop the check as faults do, and the spelling that it suggests is costly."""
_TOKEN = re.compile(r"\w+|\S")
_KINDS = {"bool": {"bool"}, "list": {"list"}, "number": NUMBERS, "timestamp": {"timestamp", "string"}}


@dataclass(frozen=True)
class _Site:
    """An expression, and the point in a run at which it is evaluated."""

    path: Path
    source: str
    at: Point
    kind: str | None = None
    """What its value must be."""
    also_set: str | None = None
    """A step whose output is there too: the one that is being left."""


def check_expressions(
    spec: WorkflowSpec, workflows: Mapping[str, WorkflowSpec], layout: Layout
) -> Iterator[Fault | Advice]:
    sites = list(_sites(spec, layout))
    if any(total > MAX_EXPRESSION_TOKENS for total in accumulate(len(_TOKEN.findall(site.source)) for site in sites)):
        yield Fault(
            ("spec", "steps"),
            f"the expressions come to more than the limit of {MAX_EXPRESSION_TOKENS:,} words and symbols, "
            "counting a body's once for each step that runs it; split the workflow with workflowRef",
        )
        return
    types, flow = WorkflowTypes(spec, workflows, layout), Flow(spec, layout)
    yield from nested_input_warnings(spec, workflows, layout, types)
    doubted = 0
    for site in sites:
        variables = types.in_body(site.at.body)
        try:
            found = typecheck(parse(site.source), variables)
        except ExpressionError as error:
            yield Fault(site.path, str(error))
            continue
        yield from _check_types(site, found, variables, spec)
        for message in [] if found.faults or doubted >= MAX_DOUBTS else doubts(parse(site.source), variables):
            doubted += 1
            yield Advice("doubtful_expression", str(Fault(site.path, message)), site.path)
        if flow.is_reached(site.at):  # of a step that never runs, the warning that says so is enough
            yield from _check_flow(site, found, spec, layout, flow)


def _sites(spec: WorkflowSpec, layout: Layout) -> Iterator[_Site]:
    places: dict[str, dict[Body, None]] = defaultdict(dict)
    for body in layout.bodies:
        for step in body.steps:
            places[step.name][body] = None
    for index, step in enumerate(spec.steps):
        for body in places[step.name] or [layout.top]:
            yield from _sites_of_step(step, ("spec", "steps", index), Point(body, step.name), layout)
    yield from _computed(spec.output, ("spec", "output"), Point(layout.top, END))


def _sites_of_step(step: Step, path: Path, at: Point, layout: Layout) -> Iterator[_Site]:
    yield from _computed(step.input, (*path, "input"), at)
    yield from _computed(step.value, (*path, "value"), at)
    if step.wait and isinstance(step.wait.seconds, str):
        yield _Site((*path, "wait", "seconds"), step.wait.seconds, at, "number")
    if step.wait and step.wait.until is not None:
        yield _Site((*path, "wait", "until"), step.wait.until, at, "timestamp")
    for position, branch in enumerate(step.branches):
        yield _Site((*path, "branches", position, "when"), branch.when, at, "bool", step.name)
    if step.map:
        yield _Site((*path, "map", "over"), step.map.over, at, "list")
    if step.loop:
        body = layout.body(step.name, step.loop.do)
        after = Point(body, END) if body else Point(at.body, "?")  # with no body there is no path to it
        yield _Site((*path, "loop", "until"), step.loop.until, after, "bool", step.name)


def _computed(computed: Computed | None, path: Path, at: Point) -> Iterator[_Site]:
    if isinstance(computed, str):
        yield _Site(path, computed, at)
    elif isinstance(computed, dict):
        yield from (_Site((*path, key), source, at) for key, source in computed.items() if isinstance(source, str))


def _check_types(site: _Site, found: Findings, variables: Variables, spec: WorkflowSpec) -> Iterator[Fault | Advice]:
    yield from (Fault(site.path, message) for message in found.faults)
    if site.kind and found.type.kind not in (*_KINDS[site.kind], "dyn"):
        yield Fault(site.path, f"must be a {site.kind}, but is of type {found.type.name()}")
    for name in dict.fromkeys(_read_without_schema(site, found, variables, spec)):
        yield Fault(site.path, f"reads the output of step {name!r}, which pins no outputSchema; give that step one")
    for name in dict.fromkeys([*(read.step for read in found.reads), *found.tested]):
        if name in spec.by_name and name not in variables.items and not spec.by_name[name].has_output:
            what = "a wait for a time" if spec.by_name[name].wait else "a decision"
            yield Fault(site.path, f"reads step {name!r}, but {what} has no output")


def _read_without_schema(site: _Site, found: Findings, variables: Variables, spec: WorkflowSpec) -> Iterator[str]:
    yield from found.opened
    if site.kind and isinstance(found.type, Opaque):
        yield found.type.step
    # What a body gives may be passed on whole without a schema. Any other step needs one to be read at all.
    for read in found.reads:
        output = variables.outputs[read.step]
        if isinstance(output, Opaque) and output.step == read.step and read.step not in spec.bodies:
            yield read.step


def _check_flow(
    site: _Site, found: Findings, spec: WorkflowSpec, layout: Layout, flow: Flow
) -> Iterator[Fault | Advice]:
    if found.reads_error and not flow.may_have_failed(site.at):
        yield Fault(site.path, "reads `error`, but no catch or onError leads here, so no failure can have been caught")
    for read in dict.fromkeys(found.reads):
        name = read.step
        if name == site.also_set or not spec.by_name[name].has_output:
            continue
        if not flow.may_have_output(name, site.at):
            why = _why_not(spec.by_name[name], site.at, layout)
            yield Fault(site.path, f"reads step {name!r}, which cannot have run by then{why}")
        elif name not in found.tested and not flow.must_have_output(read.unless | {name}, site.at):
            reference = f"steps.{name}" if name.isidentifier() else f'steps["{name}"]'
            message = f"reads step {name!r}, which may not have run by then; guard it with has({reference})"
            yield Advice("step_may_not_have_run", str(Fault(site.path, message)), site.path)


def _why_not(step: Step, at: Point, layout: Layout) -> str:
    around_reader = list(_around(at.body))
    home = layout.home.get(step.name) or next((each for each in layout.bodies if each.first == step.name), layout.top)
    for body in _around(home):
        if body.owner and body not in around_reader:
            if body.owner.map:
                where = "the body" if step.is_plain and body.first == step.name else "in the body"
                return f": it is {where} of map {body.owner.name!r}, whose output is the list of its outputs"
            if any(each.owner is body.owner for each in around_reader):
                return f": it is in another branch of parallel {body.owner.name!r}, which runs at the same time"
    return " (a step that failed leaves no output)" if step.catchers else ""


def _around(body: Body | None) -> Iterator[Body]:
    while body:
        yield body
        body = body.outer

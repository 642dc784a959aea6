"""This pass checks each expression where it is evaluated: its types, and whether what it reads is there by then."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

from ctxmesh.errors import Fault, Path
from ctxmesh.specs.verdicts import Advice
from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.cel.doubts import doubts
from ctxmesh.workflow.cel.limits import ExpressionError
from ctxmesh.workflow.cel.parser import parse
from ctxmesh.workflow.cel.typecheck import Findings, Variables, typecheck
from ctxmesh.workflow.cel.types import Opaque
from ctxmesh.workflow.cel.variables import variables_of, with_item
from ctxmesh.workflow.compiler.flow import Flow

MAX_EXPRESSION_TOKENS = 200_000
_TOKEN = re.compile(r"\w+|\S")


@dataclass(frozen=True)
class _Moment:
    """A point in a run: within step `at`, with these outputs beside those that it was entered with."""

    at: str
    variables: Variables
    certain: frozenset[str] = frozenset()
    possible: frozenset[str] = frozenset()


@dataclass(frozen=True)
class _Site:
    path: Path
    source: str
    moment: _Moment
    kind: str | None = None
    """What its value must be."""


def check_expressions(
    spec: WorkflowSpec, workflows: Mapping[str, WorkflowSpec], flow: Flow
) -> Iterator[Fault | Advice]:
    sites = list(_sites(spec, variables_of(spec, workflows), flow))
    if any(total > MAX_EXPRESSION_TOKENS for total in accumulate(len(_TOKEN.findall(site.source)) for site in sites)):
        yield Fault(
            ("spec", "steps"),
            f"the expressions come to more than the limit of {MAX_EXPRESSION_TOKENS:,} words and symbols, "
            "counting a body's once for each step that runs it; split the workflow with workflowRef",
        )
        return
    for site in sites:
        yield from _check(site, spec, flow)


def _sites(spec: WorkflowSpec, variables: Variables, flow: Flow) -> Iterator[_Site]:
    as_body: dict[str, list[_Moment]] = {step.body: [] for step in spec.steps if step.body}
    for step in spec.steps:
        if step.map and step.map.do:
            as_body[step.map.do].append(_Moment(step.name, with_item(variables, step.map)))
        elif step.loop and step.loop.do:
            as_body[step.loop.do].append(_Moment(step.name, variables, possible=_of_loop(step)))

    for index, step in enumerate(spec.steps):
        at, entry = ("spec", "steps", index), _Moment(step.name, variables)
        moments = as_body.get(step.name, [])
        for moment in [*moments, entry] if flow.is_entered(step.name) or not moments else moments:
            for key, source in (step.input or {}).items():
                if isinstance(source, str):
                    yield _Site((*at, "input", key), source, moment)
        done = replace(entry, certain=frozenset({step.name}))
        for position, branch in enumerate(step.branches):
            yield _Site((*at, "branches", position, "when"), branch.when, done, "bool")
        if step.map:
            yield _Site((*at, "map", "over"), step.map.over, entry, "list")
        if step.loop:
            yield _Site((*at, "loop", "until"), step.loop.until, replace(entry, certain=_of_loop(step)), "bool")


def _of_loop(step: Step) -> frozenset[str]:
    return frozenset({step.name, step.body or step.name})


def _check(site: _Site, spec: WorkflowSpec, flow: Flow) -> Iterator[Fault | Advice]:
    try:
        found = typecheck(parse(site.source), site.moment.variables)
    except ExpressionError as error:
        yield Fault(site.path, str(error))
        return
    yield from (Fault(site.path, message) for message in found.faults)
    for message in [] if found.faults else doubts(parse(site.source), site.moment.variables):
        yield Advice("doubtful_expression", str(Fault(site.path, message)), site.path)
    if site.kind and found.type.kind not in (site.kind, "dyn"):
        yield Fault(site.path, f"must be a {site.kind}, but is of type {found.type.name()}")
    for name in dict.fromkeys(_read_without_schema(site, found, spec)):
        yield Fault(site.path, f"reads the output of step {name!r}, which pins no outputSchema; give that step one")
    if flow.is_entered(site.moment.at):  # of a step that never runs, the warning that says so is enough
        yield from _check_flow(site, found, spec, flow)


def _read_without_schema(site: _Site, found: Findings, spec: WorkflowSpec) -> Iterator[str]:
    yield from found.opened
    if site.kind and isinstance(found.type, Opaque):
        yield found.type.step
    # What a body gives may be passed on whole without a schema. Any other step needs one to be read at all.
    for read in found.reads:
        output = site.moment.variables.outputs[read.step]
        if isinstance(output, Opaque) and output.step not in spec.bodies:
            yield output.step


def _check_flow(site: _Site, found: Findings, spec: WorkflowSpec, flow: Flow) -> Iterator[Fault | Advice]:
    moment = site.moment
    if found.reads_error and not flow.may_have_failed(moment.at):
        yield Fault(site.path, "reads `error`, but no catch or onError leads here, so no failure can have been caught")
    for read in dict.fromkeys(found.reads):
        name = read.step
        if name in moment.certain:
            continue
        if name not in moment.possible and not flow.may_have_output(name, moment.at):
            yield Fault(site.path, f"reads step {name!r}, which cannot have run by then{_why_not(name, spec)}")
        elif name not in found.tested and not flow.must_have_output(read.unless | {name}, moment.at):
            reference = f"steps.{name}" if name.isidentifier() else f'steps["{name}"]'
            message = f"reads step {name!r}, which may not have run by then; guard it with has({reference})"
            yield Advice("step_may_not_have_run", str(Fault(site.path, message)), site.path)


def _why_not(name: str, spec: WorkflowSpec) -> str:
    for step in spec.steps:
        if step.map and step.map.do == name:
            return f": it is the body of map {step.name!r}, whose output is the list of its outputs"
    return " (a step that failed leaves no output)" if spec.by_name[name].catchers else ""

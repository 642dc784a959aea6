"""This module arranges a workflow's steps for drawing, with each body inside the step that runs it.

It takes any spec, since the editor draws one that is half written.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.bodies import Layout
from ctxmesh.workflow.graph import Edge, edges


@dataclass
class Entry:
    """A step, at one place in the drawing."""

    name: str
    step: Step | None
    """It is None if an edge names a step that does not exist."""
    is_reference: bool = False
    """Whether it only stands for a step of another body, to which an edge of an unsound spec leads."""
    bodies: list[tuple[Edge, "Outline"]] = field(default_factory=list)


@dataclass
class Outline:
    """The steps of a workflow or of one body, the first of them first, and the edges between them."""

    entries: dict[str, Entry] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)


def outline(spec: WorkflowSpec) -> Outline:
    layout, leaving = Layout(spec), defaultdict(list)
    for edge in edges(spec):
        leaving[edge.source].append(edge)

    def reference(name: str) -> Entry:
        return Entry(name, spec.by_name.get(name), is_reference=True)

    def level(steps: list[Step]) -> Outline:
        onward = [edge for step in steps for edge in leaving[step.name] if edge.kind != "body"]
        own = {step.name: Entry(step.name, step, bodies=bodies(step)) for step in steps}
        return Outline(own | {edge.target: reference(edge.target) for edge in onward if edge.target not in own}, onward)

    def bodies(owner: Step) -> list[tuple[Edge, Outline]]:
        laid_out = {body.first: level(body.steps) for body in layout.bodies_of(owner.name)}
        inward = [edge for edge in leaving[owner.name] if edge.kind == "body"]
        return [(edge, laid_out.pop(edge.target, Outline({edge.target: reference(edge.target)}))) for edge in inward]

    return level([spec.by_name[name] for name, home in layout.home.items() if home is layout.top])


def activity(step: Step) -> str:
    """Return a few words on what a step does. A map's `over` and a loop's `until` are on the edge to its body."""
    if fan_out := step.map or step.parallel:
        return step.kind if fan_out.completion == "all" else f"{step.kind}, {fan_out.completion}"
    if step.ask:
        return f"ask: {step.ask.prompt}"
    if wait := step.wait:
        if wait.signal or wait.until:
            return f"wait for {wait.signal}" if wait.signal else f"wait until {wait.until}"
        return f"wait {wait.seconds:,.10g} s" if isinstance(wait.seconds, int | float) else f"wait {wait.seconds or ''}"
    if step.kind == "call":
        return f"workflow {step.workflow_ref}" if step.workflow_ref else step.agent_ref or ""
    return step.kind

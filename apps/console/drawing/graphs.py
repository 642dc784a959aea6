"""This module draws a team, or a workflow with or without the path that a run took."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from apps.console.drawing.picture import Arrow, Node, Picture, draw
from ctxmesh.specs.team import TeamMember, TeamSpec
from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.graph import Edge, edges

_OUTPUT_OF_A_STEP = re.compile(r"""\bsteps(?:\.(\w+)|\[["']([-\w]+)["']\])\.output""")


@dataclass(frozen=True)
class Trail:
    """The steps and edges that a run has taken so far."""

    statuses: Mapping[str, str] = field(default_factory=dict)
    """The status of each step that it came to. A fork's earlier steps are `reused`."""
    counts: Mapping[str, str] = field(default_factory=dict)
    moves: frozenset[tuple[str, str, bool]] = frozenset()
    """Each move as its source, its target, and whether a failure caused it."""


def workflow(spec: WorkflowSpec, trail: Trail | None = None, link: Callable[[Step], str] = lambda step: "") -> Picture:
    steps = {spec.first.name: spec.first} | spec.by_name
    workflow_edges = edges(spec)
    nodes = [_step_node(step, trail, link(step)) for step in steps.values()]
    nodes += _missing({edge.target: None for edge in workflow_edges if edge.target not in steps}, "no such step")
    return draw(nodes, [_edge_arrow(edge, trail) for edge in workflow_edges])


def team(spec: TeamSpec, link: Callable[[TeamMember], str] = lambda member: "") -> Picture:
    arrows = [
        Arrow(member.name, target, classes=classes, tip=f"{member.name} may {verb} to {target}")
        for member in spec.members.values()
        for targets, classes, verb in (
            (member.delegate_to, "delegation", "delegate"),
            (member.transfer_to, "transfer", "transfer"),
        )
        for target in targets
    ]
    nodes = [_member_node(member, member is spec.lead, link(member)) for member in spec.members.values()]
    nodes += _missing({each.target: None for each in arrows if each.target not in spec.members}, "not in the team")
    return draw(nodes, arrows)


def _step_node(step: Step, trail: Trail | None, link: str) -> Node:
    if step.map or step.loop:
        icon, detail = ("call_split", f"map of {step.map.completion}") if step.map else ("repeat", "loop")
    elif step.workflow_ref:
        icon, detail = "account_tree", step.workflow_ref
    else:
        icon, detail = "smart_toy", step.agent_ref or ""
    tip = f"{step.name}: {detail}"
    if step.gate:
        icon, tip = "approval", f"{tip}, once a person approves"
    if trail is None:
        return Node(step.name, detail, icon, "gated" if step.gate else "", link, tip)
    status = trail.statuses.get(step.name, "unreached")
    detail = " · ".join(filter(None, (detail, trail.counts.get(step.name))))
    return Node(step.name, detail, icon, f"is-{status}", link, f"{tip} ({status.replace('_', ' ')})")


def _edge_arrow(edge: Edge, trail: Trail | None) -> Arrow:
    classes: str = edge.kind if edge.kind in ("body", "catch") else ""
    if trail is not None:
        classes += " taken" if (edge.source, edge.target, edge.kind == "catch") in trail.moves else " untaken"
    brief = _OUTPUT_OF_A_STEP.sub(lambda match: match[1] or match[2], edge.label)
    return Arrow(edge.source, edge.target, brief, classes, edge.label)


def _member_node(member: TeamMember, is_supervisor: bool, link: str) -> Node:
    icon = "star" if is_supervisor else "account_tree" if member.workflow else "smart_toy"
    detail = "supervisor" if is_supervisor else member.agent or member.workflow or ""
    return Node(member.name, detail, icon, "", link, member.description)


def _missing(names: Mapping[str, None], why: str) -> Iterator[Node]:
    return (Node(name, why, "error", "is-failed") for name in names)

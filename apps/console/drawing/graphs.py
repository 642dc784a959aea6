"""This module draws a team, or a workflow with or without the path that a run took."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from apps.console.drawing.picture import Arrow, Graph, Node, Picture, draw
from ctxmesh.specs.team import TeamMember, TeamSpec
from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.graph import Edge
from ctxmesh.workflow.outline import Entry, Outline, activity, outline

_OUTPUT_OF_A_STEP = re.compile(r"""\bsteps(?:\.(\w+)|\[["']([-\w]+)["']\])\.output""")
_ICONS = {
    "call": "smart_toy",
    "value": "function",
    "decision": "alt_route",
    "wait": "schedule",
    "ask": "person",
    "map": "call_split",
    "loop": "repeat",
    "parallel": "view_column",
}


@dataclass(frozen=True)
class Trail:
    """The steps and edges that a run has taken so far."""

    statuses: Mapping[str, str] = field(default_factory=dict)
    """The status of each step that it came to. A fork's earlier steps are `reused`."""
    counts: Mapping[str, str] = field(default_factory=dict)
    moves: frozenset[tuple[str, str, bool]] = frozenset()
    """Each move as its source, its target, and whether a failure caused it."""


def workflow(spec: WorkflowSpec, trail: Trail | None = None, link: Callable[[Step], str] = lambda step: "") -> Picture:
    def graph(level: Outline) -> Graph:
        return Graph(list(map(node, level.entries.values())), [_edge_arrow(edge, trail) for edge in level.edges])

    def node(entry: Entry) -> Node:
        if entry.step is None:
            return _missing(entry.name, "no such step")
        if entry.is_reference:
            return _missing(entry.name, "belongs elsewhere")
        plain = _step_node(entry, entry.step, trail)
        return replace(plain, link=link(entry.step), inside=[graph(body) for _, body in entry.bodies])

    return draw(graph(outline(spec)))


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
    strangers = dict.fromkeys(each.target for each in arrows if each.target not in spec.members)
    return draw(Graph([*nodes, *(_missing(name, "not in the team") for name in strangers)], arrows))


def _step_node(entry: Entry, step: Step, trail: Trail | None) -> Node:
    icon = "account_tree" if step.workflow_ref else "sensors" if step.wait and step.wait.signal else _ICONS[step.kind]
    doing = activity(step)
    if entry.bodies and not step.parallel:
        doing += f": {entry.bodies[0][0].label}"
    tip, detail = f"{step.name}: {doing}", step.workflow_ref or _brief(doing)
    if step.gate:
        icon, tip = "approval", f"{tip}, once a person approves"
    if trail is None:
        return Node(step.name, detail, icon, "gated" if step.gate else "", tip=tip)
    status = trail.statuses.get(step.name, "unreached")
    count = trail.counts.get(step.name)
    detail = " · ".join(filter(None, (count, detail) if entry.bodies else (detail, count)))  # a caption may be cut
    return Node(step.name, detail, icon, f"is-{status}", tip=f"{tip} ({status.replace('_', ' ')})")


def _edge_arrow(edge: Edge, trail: Trail | None) -> Arrow:
    classes = "catch" if edge.kind == "catch" else ""
    if trail is not None:
        classes += " taken" if (edge.source, edge.target, edge.kind == "catch") in trail.moves else " untaken"
    return Arrow(edge.source, edge.target, _brief(edge.label), classes, edge.label)


def _brief(text: str) -> str:
    return _OUTPUT_OF_A_STEP.sub(lambda match: match[1] or match[2], text)


def _member_node(member: TeamMember, is_supervisor: bool, link: str) -> Node:
    icon = "star" if is_supervisor else "account_tree" if member.workflow else "smart_toy"
    detail = "supervisor" if is_supervisor else member.agent or member.workflow or ""
    return Node(member.name, detail, icon, "", link, member.description)


def _missing(name: str, why: str) -> Node:
    return Node(name, why, "error", "is-failed")

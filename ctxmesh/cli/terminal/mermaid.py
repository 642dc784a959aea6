"""Mermaid flowcharts. Nodes are `s0`, `s1`… in the order written, so that no user's text is an id."""

import re
from collections.abc import Iterator, Mapping

from ctxmesh.specs.team import TeamMember, TeamSpec
from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.graph import edges
from ctxmesh.workflow.outline import Outline, activity, outline

MAX_LABEL_LENGTH = 80
_ARROWS = {"body": "==>", "catch": "-.->"}
_SHAPES = {
    "call": '["%s"]',
    "value": '[/"%s"/]',
    "decision": '{"%s"}',
    "wait": '(["%s"])',
    "ask": '[/"%s"\\]',
    **dict.fromkeys(("map", "loop", "parallel"), '{{"%s"}}'),
}
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9 _.,=!?/+-]")


def workflow(spec: WorkflowSpec) -> str:
    ids = {name: f"s{index}" for index, name in enumerate(spec.by_name)}
    lines = ["flowchart TD", *(ids[name] + _node(step) for name, step in spec.by_name.items())]
    lines += (line for line in _boxed(outline(spec), ids) if line not in ids.values())
    lines.append(f'start(("start")) --> {ids[spec.first.name]}')
    for edge in edges(spec):
        if edge.target not in ids:
            ids[edge.target] = f"s{len(ids)}"
            lines.append(f'{ids[edge.target]}>"{_escaped(edge.target)}<br>no such step"]')
        label = f'|"{_escaped(edge.label)}"|' if edge.label.strip() else ""
        lines.append(f"{ids[edge.source]} {_ARROWS.get(edge.kind, '-->')}{label} {ids[edge.target]}")
    return "\n    ".join(lines) + "\n"


def _boxed(level: Outline, ids: Mapping[str, str]) -> Iterator[str]:
    """Yield the ids of the steps of a workflow or a body, with a box around each body that has several."""
    for entry in level.entries.values():
        if not entry.is_reference:
            yield ids[entry.name]
        for edge, body in entry.bodies:
            inside = list(_boxed(body, ids))
            if len(inside) > 1:
                inside = [f'subgraph {ids[edge.target]}_body [" "]', *(f"    {line}" for line in inside), "end"]
            yield from inside


def team(spec: TeamSpec) -> str:
    ids = {name: f"s{index}" for index, name in enumerate(spec.members)}
    lines = ["flowchart TD", *(ids[name] + _seat(member, member is spec.lead) for name, member in spec.members.items())]
    for member in spec.members.values():
        for targets, arrow in ((member.delegate_to, "-->|delegates|"), (member.transfer_to, "-.->|transfers|")):
            for target in targets:
                if target not in ids:
                    ids[target] = f"s{len(ids)}"
                    lines.append(f'{ids[target]}>"{_escaped(target)}<br>not in the team"]')
                lines.append(f"{ids[member.name]} {arrow} {ids[target]}")
    return "\n    ".join(lines) + "\n"


def _seat(member: TeamMember, leads: bool) -> str:
    if member.workflow:
        return f'[["{_escaped(member.name)}<br>workflow {_escaped(member.workflow)}"]]'
    return f'["{_escaped(member.name)}<br>{"supervisor" if leads else _escaped(member.agent or "")}"]'


def _node(step: Step) -> str:
    shape = '[["%s"]]' if step.workflow_ref else _SHAPES[step.kind]
    lines = [step.name, activity(step), "needs approval" if step.gate else ""]
    return shape % "<br>".join(_escaped(line) for line in lines if line)


def _escaped(text: str) -> str:
    """Return one short line, in which all but a few harmless characters are Mermaid's entity codes."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    if len(line) > MAX_LABEL_LENGTH:
        line = line[: MAX_LABEL_LENGTH - 3] + "..."
    # Mermaid takes any line that holds "direction TB" or the like for that statement, even inside quotes.
    return _NOT_PLAIN.sub(lambda match: f"#{ord(match[0])};", line).replace("direction ", "direction#32;")

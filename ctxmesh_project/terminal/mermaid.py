"""Mermaid flowcharts. Nodes are `s0`, `s1`… in the order written, so that no user's text is an id."""

import re

from ctxmesh.specs.team import Seat, TeamSpec
from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.graph import edges

LONGEST_LABEL = 80
_ARROWS = {"body": "==>", "catch": "-.->"}
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9 _.,=!?/+-]")


def workflow(spec: WorkflowSpec) -> str:
    ids = {name: f"s{index}" for index, name in enumerate(spec.by_name)}
    lines = ["flowchart TD", *(ids[name] + _node(step) for name, step in spec.by_name.items())]
    lines.append(f'start(("start")) --> {ids[spec.first.name]}')
    for edge in edges(spec):
        if edge.target not in ids:
            ids[edge.target] = f"s{len(ids)}"
            lines.append(f'{ids[edge.target]}>"{_escaped(edge.target)}<br>no such step"]')
        label = f'|"{_escaped(edge.label)}"|' if edge.label.strip() else ""
        lines.append(f"{ids[edge.source]} {_ARROWS.get(edge.kind, '-->')}{label} {ids[edge.target]}")
    return "\n    ".join(lines) + "\n"


def team(spec: TeamSpec) -> str:
    ids = {name: f"s{index}" for index, name in enumerate(spec.seats)}
    lines = ["flowchart TD", *(ids[name] + _seat(seat, seat is spec.lead) for name, seat in spec.seats.items())]
    for seat in spec.seats.values():
        for targets, arrow in ((seat.delegate_to, "-->|delegates|"), (seat.transfer_to, "-.->|transfers|")):
            for target in targets:
                if target not in ids:
                    ids[target] = f"s{len(ids)}"
                    lines.append(f'{ids[target]}>"{_escaped(target)}<br>not in the team"]')
                lines.append(f"{ids[seat.name]} {arrow} {ids[target]}")
    return "\n    ".join(lines) + "\n"


def _seat(seat: Seat, leads: bool) -> str:
    if seat.workflow:
        return f'[["{_escaped(seat.name)}<br>workflow {_escaped(seat.workflow)}"]]'
    return f'["{_escaped(seat.name)}<br>{"supervisor" if leads else _escaped(seat.agent or "")}"]'


def _node(step: Step) -> str:
    if step.map or step.loop:
        shape, detail = '{{"%s"}}', "map" if step.map else "loop"
    elif step.workflow_ref:
        shape, detail = '[["%s"]]', f"workflow {step.workflow_ref}"
    else:
        shape, detail = '["%s"]', step.agent_ref or ""
    lines = [step.name, detail, "needs approval" if step.gate else ""]
    return shape % "<br>".join(_escaped(line) for line in lines if line)


def _escaped(text: str) -> str:
    """One short line, in which all but a few harmless characters are Mermaid's entity codes."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    if len(line) > LONGEST_LABEL:
        line = line[: LONGEST_LABEL - 3] + "..."
    # Mermaid takes any line that holds "direction TB" or the like for that statement, even inside quotes.
    return _NOT_PLAIN.sub(lambda match: f"#{ord(match[0])};", line).replace("direction ", "direction#32;")

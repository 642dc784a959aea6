"""A workflow's edges, and a picture of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from apps.workflows.spec import Step, WorkflowSpec
from ctxmesh.errors import Path

EdgeKind = Literal["next", "branch", "default", "body", "join", "then", "catch"]

LONGEST_LABEL = 80
_ARROWS = {"body": "==>", "catch": "-.->"}
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9 _.,=!?/+-]")


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    kind: EdgeKind
    label: str = ""
    path: Path = ()
    """The field that names the target, from the manifest's root."""


def edges(spec: WorkflowSpec) -> list[Edge]:
    """Every edge in the order written, also those of an unsound spec that lead to no step."""
    return [
        Edge(step.name, target, kind, label, ("spec", "steps", index, *path))
        for index, step in enumerate(spec.steps)
        for target, kind, label, path in _ways_out(step)
        if target
    ]


def _ways_out(step: Step) -> Iterator[tuple[str, EdgeKind, str, Path]]:
    yield step.next, "next", "", ("next",)
    for index, branch in enumerate(step.branches):
        yield branch.to, "branch", branch.when, ("branches", index, "to")
    yield step.default, "default", "default", ("default",)
    if step.map:
        yield step.map.do, "body", f"each {step.map.as_} of {step.map.over}", ("map", "do")
        yield step.map.join, "join", "join", ("map", "join")
    if step.loop:
        yield step.loop.do, "body", f"until {step.loop.until}", ("loop", "do")
        yield step.loop.then, "then", "then", ("loop", "then")
    for index, catcher in enumerate(step.catch):
        yield catcher.next, "catch", f"catch {', '.join(catcher.errors)}", ("catch", index, "next")
    yield step.on_error, "catch", "on error", ("onError",)


def final_steps(spec: WorkflowSpec) -> list[Step]:
    """The steps whose output can be the workflow's."""
    targets = {spec.first.name} | {edge.target for edge in edges(spec) if edge.kind != "body"}
    return [step for step in spec.steps if step.name in targets and _can_end(step)]


def _can_end(step: Step) -> bool:
    if step.map:
        return not step.map.join
    if step.loop:
        return not step.loop.then
    return not (step.next or step.default) or any(not branch.to for branch in step.branches)


def mermaid(spec: WorkflowSpec) -> str:
    """A Mermaid flowchart. Nodes are `s0`, `s1`… in the order of the steps, so that no user's text is an id."""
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


def _node(step: Step) -> str:
    if step.map or step.loop:
        shape, detail = '{{"%s"}}', "map" if step.map else "loop"
    elif step.workflow_ref:
        shape, detail = '[["%s"]]', f"workflow {step.workflow_ref}"
    else:
        shape, detail = '["%s"]', step.agent_ref or ""
    lines = [step.name, detail, "needs approval" if step.approver else ""]
    return shape % "<br>".join(_escaped(line) for line in lines if line)


def _escaped(text: str) -> str:
    """One short line, in which all but a few harmless characters are Mermaid's entity codes."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    if len(line) > LONGEST_LABEL:
        line = line[: LONGEST_LABEL - 3] + "..."
    # Mermaid takes any line that holds "direction TB" or the like for that statement, even inside quotes.
    return _NOT_PLAIN.sub(lambda match: f"#{ord(match[0])};", line).replace("direction ", "direction#32;")

"""This module lists a workflow's edges."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ctxmesh.errors import Path
from ctxmesh.specs.workflow import Step, WorkflowSpec

EdgeKind = Literal["next", "branch", "default", "body", "join", "then", "catch"]


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    kind: EdgeKind
    label: str = ""
    path: Path = ()
    """The field that names the target, from the manifest's root."""


def edges(spec: WorkflowSpec) -> list[Edge]:
    """Return every edge in the order written, also those of an unsound spec that lead to no step."""
    return [
        Edge(step.name, target, kind, label, ("spec", "steps", index, *path))
        for index, step in enumerate(spec.steps)
        for target, kind, label, path in _outgoing(step)
        if target
    ]


def _outgoing(step: Step) -> Iterator[tuple[str, EdgeKind, str, Path]]:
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
    if step.parallel:
        for index, first in enumerate(step.parallel.do):
            yield first, "body", "at once", ("parallel", "do", index)
        yield step.parallel.join, "join", "join", ("parallel", "join")
    for index, catcher in enumerate(step.catch):
        yield catcher.next, "catch", f"catch {', '.join(catcher.errors)}", ("catch", index, "next")
    yield step.on_error, "catch", "on error", ("onError",)

"""This pass warns if a path cannot fit the workflow's budget, even where each map, loop and cycle does the least."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from ctxmesh.specs.verdicts import Advice
from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.graph import edges


class Need(NamedTuple):
    """The depth and the number of sub-runs that the most demanding path takes."""

    depth: int = 0
    spawns: int = 0


def budget_warnings(spec: WorkflowSpec, referenced: Mapping[str, WorkflowSpec]) -> Iterator[Advice]:
    needs: dict[str, Need] = {}
    try:
        for name in TopologicalSorter({name: each.workflow_refs for name, each in referenced.items()}).static_order():
            needs[name] = _need(referenced[name], needs) if name in referenced else Need()
    except CycleError:  # a fault of its own
        return
    need, budget = _need(spec, needs), spec.budget
    if need.depth > budget.max_spawn_depth:
        message = f"its sub-runs nest {need.depth} deep, but budget.maxSpawnDepth allows {budget.max_spawn_depth}"
        yield Advice("budget_too_small", message, ("spec", "budget", "maxSpawnDepth"))
    if need.spawns > budget.max_total_spawns:
        message = f"one path takes {need.spawns} sub-runs, but budget.maxTotalSpawns allows {budget.max_total_spawns}"
        yield Advice("budget_too_small", message, ("spec", "budget", "maxTotalSpawns"))


def _need(spec: WorkflowSpec, nested: Mapping[str, Need]) -> Need:
    successors: dict[str, list[str]] = defaultdict(list)
    for edge in edges(spec):
        if edge.kind != "body" and edge.target in spec.by_name:
            successors[edge.source].append(edge.target)
    onward: dict[str, Need] = {}

    def of_step(step: Step) -> Need:
        if step.kind == "call":
            below = nested.get(step.workflow_ref or "", Need())
            return Need(1 + below.depth, 1 + below.spawns)
        bodies = [Need(), *(from_step(first) for first in step.bodies if first in spec.by_name)]
        total = max if step.parallel and step.parallel.completion == "any" else sum
        return Need(max(each.depth for each in bodies), 0 if step.map else total(each.spawns for each in bodies))

    def from_step(name: str) -> Need:
        if name not in onward:
            onward[name] = Need()  # so that a back edge adds nothing
            own, rest = of_step(spec.by_name[name]), [Need(), *map(from_step, successors[name])]
            depth = max(each.depth for each in (own, *rest))
            onward[name] = Need(depth, own.spawns + max(each.spawns for each in rest))
        return onward[name]

    return from_step(spec.first.name)

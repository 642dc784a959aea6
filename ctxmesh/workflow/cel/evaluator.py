"""This module evaluates the expressions of one workflow."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.cel.parser import parse
from ctxmesh.workflow.cel.program import Scope, compile_tree
from ctxmesh.workflow.cel.typecheck import typecheck
from ctxmesh.workflow.cel.types import DYN
from ctxmesh.workflow.cel.variables import WorkflowTypes, inferred_sources

_UNITS_TO_COMPILE_A_CHARACTER = 20


class Evaluator:
    """The evaluator of one workflow, which compiles each expression on first use.

    Threads may share it: two that race compile the same program twice.
    """

    def __init__(self, spec: WorkflowSpec, workflows: Mapping[str, WorkflowSpec]) -> None:
        self._spec, self._workflows = spec, workflows
        self._types: WorkflowTypes | None = None
        self._programs: dict[tuple[str, tuple[str, ...], str | None], Callable[[Scope], Json]] = {}

    def evaluate(self, source: str, scope: Scope) -> Json:
        """Return the value, which may share parts with the scope's.

        Raise `ExpressionError`, or what the scope raises.
        """
        key = (source, tuple(scope.items), scope.map_step)
        if key not in self._programs:
            if scope.meter.only_cheap:
                scope.meter.spend(_UNITS_TO_COMPILE_A_CHARACTER * (len(source) + self._characters_to_infer()))
            began = time.thread_time()
            self._types = types = self._types or WorkflowTypes(self._spec, self._workflows)
            tree, known = parse(source), types.items_in(scope.map_step) if scope.map_step else {}
            variables = replace(types.variables, items={name: known.get(name, DYN) for name in scope.items})
            self._programs[key] = compile_tree(tree, typecheck(tree, variables).types, scope.items)
            scope.meter.overlook(time.thread_time() - began)
        return self._programs[key](scope)

    def _characters_to_infer(self) -> int:
        specs = () if self._types else self._workflows.values()
        return sum(len(source) for spec in specs for source in inferred_sources(spec))

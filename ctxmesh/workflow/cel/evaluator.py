"""This module evaluates the expressions of one workflow."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.cel.parser import parse
from ctxmesh.workflow.cel.program import Scope, compile_tree
from ctxmesh.workflow.cel.typecheck import Variables, typecheck
from ctxmesh.workflow.cel.types import join
from ctxmesh.workflow.cel.variables import variables_of, with_item

_STEPS_TO_COMPILE_A_CHARACTER = 20


class Evaluator:
    """The evaluator of one workflow, which compiles each expression on first use.

    Threads may share it: two that race compile the same program twice.
    """

    def __init__(self, spec: WorkflowSpec, workflows: Mapping[str, WorkflowSpec]) -> None:
        self._spec = spec
        self._variables = variables_of(spec, workflows)
        self._programs: dict[tuple[str, str | None, str | None], Callable[[Scope], Json]] = {}

    def evaluate(self, source: str, scope: Scope) -> Json:
        """Return the value, which may share parts with the scope's.

        Raise `ExpressionError`, or what the scope raises.
        """
        item = next(iter(scope.items), None)
        key = (source, item, scope.map_step)
        if key not in self._programs:
            if scope.meter.only_cheap:
                scope.meter.spend(_STEPS_TO_COMPILE_A_CHARACTER * len(source))
            began = time.thread_time()
            tree = parse(source)
            variables = self._variables if item is None else self._in_body(item, scope.map_step)
            self._programs[key] = compile_tree(tree, typecheck(tree, variables).types, scope.items)
            scope.meter.overlook(time.thread_time() - began)
        return self._programs[key](scope)

    def _in_body(self, item: str, map_step: str | None) -> Variables:
        maps = [step.map for step in self._spec.steps if step.map and map_step in (None, step.name)]
        items = [with_item(self._variables, each).items[item] for each in maps if each.as_ == item]
        return replace(self._variables, items={item: join(items)})

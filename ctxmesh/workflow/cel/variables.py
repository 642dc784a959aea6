"""This module finds the types of a workflow's variables: from its schemas, and from the expressions of its values."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ctxmesh.specs.workflow import Computed, Map, Step, WorkflowSpec
from ctxmesh.workflow.bodies import MAX_BODY_DEPTH, Body, Layout
from ctxmesh.workflow.cel.limits import ExpressionError
from ctxmesh.workflow.cel.parser import parse
from ctxmesh.workflow.cel.schema_types import schema_type
from ctxmesh.workflow.cel.typecheck import ERROR, Variables, typecheck
from ctxmesh.workflow.cel.types import BY_KIND, DYN, NULL, STRING, ListType, MapType, Opaque, Type, as_json, join
from ctxmesh.workflow.cel.values import kind_of

MAX_WORKFLOW_NESTING = 32


def inferred_sources(spec: WorkflowSpec) -> Iterator[str]:
    """Yield the expressions that give outputs their types."""
    for computed in (spec.output, *(step.value for step in spec.steps)):
        sources = computed.values() if isinstance(computed, dict) else [computed]
        yield from (source for source in sources if isinstance(source, str))


class WorkflowTypes:
    """The type of each step's output, and of each map's item.

    Types are inferred in the order in which steps run, so a value is `dyn` to another that reads it over a back edge.
    """

    def __init__(
        self,
        spec: WorkflowSpec,
        workflows: Mapping[str, WorkflowSpec],
        layout: Layout | None = None,
        nesting: int = 0,
        known: dict[str, Type | None] | None = None,
    ) -> None:
        """`nesting` counts the workflows that lead to this one, and `known` has the outputs that they have found."""
        self._spec, self._workflows, self._nesting = spec, workflows, nesting
        self._known = {} if known is None else known
        self._layout = layout or Layout(spec)
        self._outputs = {name: self._declared(step) for name, step in spec.by_name.items()}
        self.variables = Variables(DYN if spec.input_schema is None else schema_type(spec.input_schema), self._outputs)
        self._items: dict[str, Mapping[str, Type]] = {}
        for step in spec.by_name.values():  # where schemas alone type a body, the order of the steps does not matter
            if step.bodies:
                self._outputs[step.name] = self._of_owner(step)
        self._infer(self._layout.top)
        self._items.clear()  # they were found before the steps that a back edge brings had their types

    def items_in(self, owner: str) -> Mapping[str, Type]:
        """Return the items that the bodies of this step can read."""
        if owner not in self._items:
            items, fan_out = self._items_at(self._layout.home[owner]), self._spec.by_name[owner].map
            self._items[owner] = {**items, fan_out.as_: self._item(fan_out, items)} if fan_out else items
        return self._items[owner]

    def in_body(self, body: Body) -> Variables:
        return replace(self.variables, items=self._items_at(body))

    def output(self) -> Type | None:
        """Return the type of the workflow's output, or None unless every step that it can end with has one."""
        if self._spec.output is not None:
            return self.of_computed(self._spec.output, {})
        output = self._of_last(self._layout.final_steps())
        return None if isinstance(output, Opaque) else output

    def of_computed(self, computed: Computed | None, items: Mapping[str, Type]) -> Type:
        """Return the type of a value, or of one key of an input, as it is stored."""
        if isinstance(computed, dict):
            return MapType({key: self.of_computed(each, items) for key, each in computed.items()}, None, STRING)
        if isinstance(computed, str):
            return as_json(self._of_expression(computed, items))
        return BY_KIND[kind_of(computed)]

    def _items_at(self, body: Body) -> Mapping[str, Type]:
        return self.items_in(body.owner.name) if body.owner else {}

    def _infer(self, body: Body) -> None:
        for step in body.steps if body.depth <= MAX_BODY_DEPTH else ():
            if step.bodies:
                for inner in body.inner.get(step.name, ()):
                    self._infer(inner)
                self._outputs[step.name] = self._of_owner(step)
            elif step.value is not None and step.output_schema is None:
                self._outputs[step.name] = self.of_computed(step.value, self._items_at(body))

    def _declared(self, step: Step) -> Type:
        if step.bodies or not step.has_output:
            return DYN
        if step.output_schema is not None:
            return schema_type(step.output_schema)
        if step.kind == "value":
            return DYN
        return (self._of_workflow(step.workflow_ref) if step.workflow_ref else None) or Opaque(step.name)

    def _of_workflow(self, name: str) -> Type | None:
        if name not in self._workflows or self._nesting >= MAX_WORKFLOW_NESTING:
            return DYN
        if name not in self._known:
            self._known[name] = DYN  # what a cycle of references finds
            nested = WorkflowTypes(self._workflows[name], self._workflows, None, self._nesting + 1, self._known)
            self._known[name] = nested.output()
        return self._known[name]

    def _of_owner(self, step: Step) -> Type:
        outputs = {body.first: self._of_last(body.ends) for body in self._layout.bodies_of(step.name)}
        construct = step.map or step.parallel
        if construct is None:
            return outputs.get(step.body or "", DYN)
        results = {first: self._passed_on(outputs.get(first, DYN)) for first in step.bodies}
        if construct.completion == "settled":
            results = {name: MapType({"output": each, "error": ERROR}, None, STRING) for name, each in results.items()}
        return ListType(results[step.bodies[0]]) if step.map else MapType(results, None, STRING)

    def _of_last(self, ends: list[Step]) -> Type:
        outputs = [self._outputs[step.name] if step.has_output else NULL for step in ends]
        opaque = next((each for each in outputs if isinstance(each, Opaque)), None)
        return opaque or (outputs[0] if len(outputs) == 1 else join(outputs))

    def _item(self, fan_out: Map, items: Mapping[str, Type]) -> Type:
        over = self._of_expression(fan_out.over, items)
        return over.element() if over.kind == "list" else DYN

    def _of_expression(self, source: str, items: Mapping[str, Type]) -> Type:
        outputs = {name: self._passed_on(each) for name, each in self._outputs.items()} if self._nesting else None
        try:
            return typecheck(parse(source), Variables(self.variables.input, outputs or self._outputs, items)).type
        except ExpressionError:
            return DYN

    def _passed_on(self, output: Type) -> Type:
        """Leave a nested workflow's missing schemas out of its output: they are not for the reader's author to mend."""
        return DYN if self._nesting and isinstance(output, Opaque) else output

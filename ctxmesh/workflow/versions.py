"""This module gives a view of one workflow together with those that it nests."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.bodies import Layout
from ctxmesh.workflow.compiler.references import referenced_workflows


@dataclass(frozen=True)
class Version:
    """A workflow at one moment: as a run has pinned it, or as it is today."""

    name: str
    specs: Mapping[str, WorkflowSpec]

    @property
    def spec(self) -> WorkflowSpec:
        return self.specs[self.name]

    @property
    def reached(self) -> dict[str, WorkflowSpec]:
        """The workflow, and those that it leads to at any depth."""
        return {**referenced_workflows(self.spec, self.specs), self.name: self.spec}

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.spec)

    def steps_within(self, names: Collection[str]) -> Iterator[tuple[str, Step]]:
        """Yield the named steps, those of their bodies and those of all that they nest, each after its workflow."""
        steps = [each for step in self.spec.steps if step.name in names for each in self.layout.within(step)]
        yield from ((self.name, step) for step in steps)
        for nested in dict.fromkeys(step.workflow_ref for step in steps if step.workflow_ref):
            for name, spec in Version(nested, self.specs).reached.items():
                yield from ((name, step) for step in spec.steps)

"""A pin is a workflow and all that it refers to, as they were when a run started. Runs of the same specs share one."""

import hashlib
from collections.abc import Mapping
from functools import cached_property

from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.cel import Evaluator
from ctxmesh.workflow.versions import Version

INLINE = ""
"""The name of a spec that was given with its run, and not stored."""


class Pin:
    def __init__(self, specs: Mapping[str, WorkflowSpec], id: str | None = None) -> None:
        self.specs = specs
        names = " ".join(f"{name}={specs[name].fingerprint}" for name in sorted(specs)) if id is None else ""
        self.id = id or hashlib.sha256(names.encode()).hexdigest()[:32]
        self._evaluators: dict[str, Evaluator] = {}
        self._versions: dict[str, Version] = {}

    @cached_property
    def written(self) -> Json:
        return {name: spec.written() for name, spec in self.specs.items()}

    def evaluator(self, name: str) -> Evaluator:
        if name not in self._evaluators:
            self._evaluators[name] = Evaluator(self.specs[name], self.specs)
        return self._evaluators[name]

    def version(self, name: str | None) -> Version:
        """Return one of the pinned workflows. A run with no workflow's name has an inline one."""
        return self._versions.setdefault(name or INLINE, Version(name or INLINE, self.specs))

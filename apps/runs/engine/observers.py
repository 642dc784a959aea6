"""Who is told what the engine does. They run on the hot path, so they wait for nothing."""

from collections.abc import Callable, Mapping, Sequence

from apps.runs.models import Run
from ctxmesh.jsontext import Json

Happening = tuple[Run, str, Mapping[str, Json]]
"""An event with its run, type and data. The type `usage` is told but not stored."""

of_roots: list[Callable[[Run], None]] = []
"""Called with each new root before it is saved. They may add to its brief."""

of_commits: list[Callable[[Sequence[Happening]], None]] = []
"""Called once a transaction has committed, with what happened in it."""

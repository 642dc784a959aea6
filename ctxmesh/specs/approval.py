"""This module defines who may approve a step or a tool call."""

from typing import Literal

from ctxmesh.shapes import Shape

Approver = Literal["owner", "editor"] | None


class Approval(Shape):
    """Who decides."""

    by: Approver = None
    """Left out: any editor. `owner`: the run's owner, or an editor. `editor`: an editor who is not the owner."""

    @property
    def strictness(self) -> int:
        """Return the approval's rank. Whoever may decide an approval may also decide any that is less strict."""
        return ("owner", None, "editor").index(self.by)

"""This module says what a user may do in each namespace."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from ctxmesh.errors import Refusal, not_found


class Role(StrEnum):
    RUNNER = "runner"
    VIEWER = "viewer"
    EDITOR = "editor"


Right = Literal["read", "run", "edit"]

MAY_RUN = (Role.RUNNER, Role.EDITOR)


@dataclass(frozen=True)
class Caller:
    """The user behind a request, with their roles by namespace and their scopes."""

    user_id: int
    username: str
    is_superuser: bool = False
    roles: Mapping[str, str] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()

    def role(self, namespace: str) -> str | None:
        return Role.EDITOR.value if self.is_superuser else self.roles.get(namespace)

    def can_read(self, namespace: str) -> bool:
        return self.role(namespace) is not None

    def can_see_all(self, namespace: str) -> bool:
        """Tell whether other users' runs and conversations are visible too."""
        return self.role(namespace) in (Role.VIEWER, Role.EDITOR)

    def can_run(self, namespace: str) -> bool:
        return self.role(namespace) in MAY_RUN

    def can_edit(self, namespace: str) -> bool:
        return self.role(namespace) == Role.EDITOR

    def require(self, namespace: str, right: Right) -> None:
        """Refuse, unless the right is theirs. The empty namespace holds the tenants, and no role reaches it."""
        if not namespace and not self.is_superuser:
            raise Refusal(403, "forbidden", "Only a superuser may see or change tenants.")
        if not self.can_read(namespace):
            raise not_found(f"The namespace {namespace!r}")
        if (right == "run" and not self.can_run(namespace)) or (right == "edit" and not self.can_edit(namespace)):
            needed = "runner or editor" if right == "run" else "editor"
            message = f"{self.username} is a {self.role(namespace)} in {namespace!r}; this takes the role {needed}."
            raise Refusal(403, "forbidden", message)

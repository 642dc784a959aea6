"""This module says what a user may do in each namespace."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Literal, Self

from ctxmesh.errors import Refusal, not_found


class Role(StrEnum):
    RUNNER = "runner"
    VIEWER = "viewer"
    EDITOR = "editor"
    GUEST = "guest"


Right = Literal["read", "run", "edit"]

MAY_RUN = (Role.RUNNER, Role.EDITOR, Role.GUEST)


@dataclass(frozen=True)
class Caller:
    """The user behind a request, with their roles by namespace and their scopes.

    The role `guest` is kept out of `roles` until a route admits guests. To all other code a guest has no role, so a
    new route is closed to them without knowing of them.
    """

    user_id: int
    username: str
    is_superuser: bool = False
    roles: Mapping[str, str] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    guest_in: frozenset[str] = frozenset()
    expires_at: datetime | None = None
    """When their token stops working."""
    is_external: bool = False
    """They are known by the word of an OpenID Connect issuer."""

    def granted(self, roles: Mapping[str, str]) -> Self:
        """Return the caller with these roles, of which those as a guest are set aside."""
        guest_in = frozenset(namespace for namespace, role in roles.items() if role == Role.GUEST)
        others = {namespace: role for namespace, role in roles.items() if namespace not in guest_in}
        return replace(self, roles=others, guest_in=frozenset() if self.is_superuser else guest_in)

    def admitted(self) -> Self:
        """Return the caller as a route that is open to guests sees them."""
        return replace(self, roles={**self.roles, **dict.fromkeys(self.guest_in, Role.GUEST.value)})

    @property
    def is_only_a_guest(self) -> bool:
        return bool(self.guest_in) and self.roles.keys() <= self.guest_in

    def is_guest(self, namespace: str) -> bool:
        return namespace in self.guest_in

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
        if self.is_guest(namespace) and not (right == "run" and self.can_run(namespace)):
            raise closed_to_guests("This")
        if not self.can_read(namespace):
            raise not_found(f"The namespace {namespace!r}")
        if (right == "run" and not self.can_run(namespace)) or (right == "edit" and not self.can_edit(namespace)):
            needed = "runner or editor" if right == "run" else "editor"
            message = f"{self.username} is a {self.role(namespace)} in {namespace!r}; this takes the role {needed}."
            raise Refusal(403, "forbidden", message)


def closed_to_guests(what: str) -> Refusal:
    return Refusal(403, "forbidden", f"{what} is not open to guests.")

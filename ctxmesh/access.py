"""These rules say who may call whom.

The platform and the launcher both decide with these functions, so they cannot disagree.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ConfigDict

from ctxmesh.shapes import Shape

BUILT_IN_ROLES = ("orchestrator", "worker", "reviewer")


class Party(Shape):
    """An agent as the access rules see it. It travels as `party.written()` and comes back by `Party.parse`."""

    # A launcher may be older than the platform that sends it a party.
    model_config = ConfigDict(validate_by_name=True, extra="ignore")

    id: str
    """`<namespace>/<agent>`."""
    registry: str | None = None
    """`<namespace>/<registryId>`, if it belongs to a registry."""
    role: str = "worker"
    allowed_callers: list[str] = []
    """Agent names. Empty means any member of its registry."""
    roles: list[str] = []
    """The roles that its registry declares beside the built-in ones."""
    role_policy: dict[str, list[str]] | None = None
    """The roles that each role may call. Without one, any valid role may call any."""

    @property
    def name(self) -> str:
        return _name(self.id)

    def facing(self, caller: "Party") -> "Party":
        """Return this callee with only the entries of its lists that bear on `caller`.

        Whole lists would not fit a header.
        """
        callers, policy = self.allowed_callers, self.role_policy
        if policy is not None:
            policy = {caller.role: [role for role in policy.get(caller.role, []) if role == self.role][:1]}
        excerpt = {
            # Never emptied, since an empty list admits everyone.
            "allowed_callers": [caller.name] if caller.name in callers else callers[:1],
            "roles": sorted({caller.role, self.role}.intersection(self.roles)),
            "role_policy": policy,
        }
        return self.model_copy(update=excerpt)


@dataclass(frozen=True)
class Denial:
    code: str
    message: str


def check_call(caller: Party, callee: Party) -> Denial | None:
    """Return why `caller` may not call `callee`, or None if it may.

    The callee's copy of the registry's rules is the one that counts.
    """
    if callee.registry is None or caller.registry != callee.registry:
        return Denial(
            "cross_registry_denied",
            f"{caller.name!r} and {callee.name!r} are not in the same registry. Call a member of your own registry.",
        )
    for party in (caller, callee):
        if party.role not in BUILT_IN_ROLES and party.role not in callee.roles:
            return Denial(
                "role_denied",
                f"{party.name!r} has the role {party.role!r}, which the registry does not declare. "
                "Go on without this call.",
            )
    if callee.role_policy is not None and callee.role not in (allowed := callee.role_policy.get(caller.role, [])):
        advice = f"Call an agent whose role is {' or '.join(allowed)}." if allowed else "Do the work yourself."
        return Denial(
            "role_denied", f"The role {caller.role!r} may not call {callee.name!r}, a {callee.role!r}. {advice}"
        )
    if callee.allowed_callers and caller.name not in callee.allowed_callers:
        return Denial(
            "caller_not_allowed",
            f"{callee.name!r} does not accept calls from {caller.name!r}. Call another agent, or do the work yourself.",
        )
    return None


def check_path(path: Sequence[str], callee_id: str) -> Denial | None:
    """Refuse a call to an agent that is already on `path`: the ids from the first caller to the present one."""
    if callee_id not in path:
        return None
    chain = " -> ".join(_name(each) for each in (*path, callee_id))
    return Denial(
        "cycle_detected",
        f"{_name(callee_id)!r} is already part of this chain of calls ({chain}). "
        "Answer with what you have, or call another agent.",
    )


def _name(agent_id: str) -> str:
    return agent_id.rpartition("/")[2]

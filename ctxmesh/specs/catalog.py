"""A catalog is one namespace at one moment, as plain data.

Checks and the engine ask it questions; it asks no database.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from ctxmesh.access import Party
from ctxmesh.guardrails import Guardrails
from ctxmesh.shapes import Shape
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.guardrail import GuardrailPolicySpec
from ctxmesh.specs.registry import RegistrySpec
from ctxmesh.specs.team import TeamSpec
from ctxmesh.specs.tenant import TenantSpec

S = TypeVar("S", bound=Shape)

UNREADABLE = "this version of ctxmesh cannot read its spec; upgrade, or apply it again"
_NO_GUARDRAILS = Guardrails()


@dataclass(frozen=True)
class Entry:
    """One resource in a catalog."""

    kind: str
    name: str
    spec: Shape
    labels: Mapping[str, str] = field(default_factory=dict)
    fault: str | None = None
    url: str | None = None
    """Where the cluster serves an `image` agent."""
    revision: int | None = None


class Catalog:
    """The resources of one namespace, immutable so that threads can share it.

    `entries` come oldest first within each kind: the older wins every conflict.
    """

    def __init__(
        self,
        namespace: str,
        entries: Iterable[Entry] = (),
        revision: str = "",
        tenant: tuple[str, TenantSpec] | None = None,
        runners: Container[int] = (),
        unreadable: Iterable[tuple[type[Shape], str | None]] = (),
    ) -> None:
        self.namespace = namespace
        self.revision = revision
        self.tenant = tenant
        self.unreadable = frozenset(unreadable)
        """The stored resources that this version cannot read, by type and name. They are not among the entries."""
        self._runners = runners
        self._entries: dict[tuple[type[Shape], str], Entry] = {}
        self._by_type: dict[type[Shape], dict[str, Any]] = {}
        for entry in entries:
            self._entries[type(entry.spec), entry.name] = entry
            self._by_type.setdefault(type(entry.spec), {})[entry.name] = entry.spec

    def get(self, spec_type: type[S], name: str) -> S | None:
        return self.all(spec_type).get(name)

    def all(self, spec_type: type[S]) -> Mapping[str, S]:
        return self._by_type.get(spec_type, {})

    def fault(self, spec_type: type[Shape], name: str) -> str | None:
        """Return why a resource is unsound, or None if it is sound or absent."""
        if (spec_type, name) in self.unreadable:
            return UNREADABLE
        entry = self._entries.get((spec_type, name))
        return entry.fault if entry else None

    def revision_of(self, spec_type: type[Shape], name: str) -> int | None:
        entry = self._entries.get((spec_type, name))
        return entry.revision if entry else None

    def may_run(self, user_id: int) -> bool:
        """Tell whether runs may act for the user. It can take a query, so never ask on an event loop."""
        return user_id in self._runners

    def registry_of(self, agent: str) -> str | None:
        return self._homes.get(agent)

    def members(self, registry: str) -> list[str]:
        return self._members.get(registry, [])

    def selected_by(self, registry: str) -> list[str]:
        """Return a registry's members, and also the agents that it selects but an older registry keeps."""
        return self._selections.get(registry, [])

    def registry_with_id(self, registry_id: str) -> str | None:
        return self._registries_by_id.get(registry_id)

    def team_supervised_by(self, agent: str) -> str | None:
        return self._teams.get(agent)

    def tenant_of(self, namespace: str) -> str | None:
        """Return a namespace's tenant.

        Only the catalog of the tenants, whose namespace is the empty string, knows it.
        """
        return self._tenants.get(namespace)

    def party(self, agent: str) -> Party | None:
        return self._parties.get(agent)

    def guardrails(self, agent: str) -> Guardrails:
        spec = self.get(AgentSpec, agent)
        if spec is None or spec.guardrail_policy_ref is None:
            return _NO_GUARDRAILS
        return self._guardrails.get(spec.guardrail_policy_ref) or Guardrails(unavailable=spec.guardrail_policy_ref)

    def endpoint(self, agent: str) -> str | None:
        spec = self.get(AgentSpec, agent)
        if spec is None:
            return None
        return self._entries[AgentSpec, agent].url if spec.image else spec.endpoint

    @cached_property
    def has_webhooks(self) -> bool:
        return any(spec.webhooks for spec in self.all(RegistrySpec).values())

    @cached_property
    def _registries_by_id(self) -> dict[str, str]:
        return _first_wins((spec.registry_id or name, name) for name, spec in self.all(RegistrySpec).items())

    @cached_property
    def _selections(self) -> dict[str, list[str]]:
        # A registry that repeats an older one's id selects no one: its members would pass for the older one's.
        agents = [(name, self._entries[AgentSpec, name].labels) for name in sorted(self.all(AgentSpec))]
        selectors = {name: self.all(RegistrySpec)[name].member_selector for name in self._registries_by_id.values()}
        return {
            registry: [name for name, labels in agents if selector.selects(labels)]
            for registry, selector in selectors.items()
        }

    @cached_property
    def _homes(self) -> dict[str, str]:
        return _first_wins((agent, registry) for registry, agents in self._selections.items() for agent in agents)

    @cached_property
    def _members(self) -> dict[str, list[str]]:
        return {
            registry: [agent for agent in agents if self._homes[agent] == registry]
            for registry, agents in self._selections.items()
        }

    @cached_property
    def _teams(self) -> dict[str, str]:
        return _first_wins((spec.supervisor.agent_ref, name) for name, spec in self.all(TeamSpec).items())

    @cached_property
    def _tenants(self) -> dict[str, str]:
        return _first_wins((each, name) for name, spec in self.all(TenantSpec).items() for each in spec.namespaces)

    @cached_property
    def _parties(self) -> dict[str, Party]:
        rules: dict[str | None, dict[str, Any]] = {
            name: {
                "registry": f"{self.namespace}/{spec.registry_id or name}",
                "roles": spec.roles,
                "role_policy": spec.callable_roles(),
            }
            for name, spec in self.all(RegistrySpec).items()
        }
        return {
            name: Party(
                id=f"{self.namespace}/{name}",
                role=spec.role,
                allowed_callers=spec.allowed_callers,
                **rules.get(self.registry_of(name), {}),
            )
            for name, spec in self.all(AgentSpec).items()
        }

    @cached_property
    def _guardrails(self) -> dict[str, Guardrails]:
        return {
            name: Guardrails.parse(spec.written())
            for name, spec in self.all(GuardrailPolicySpec).items()
            if self.fault(GuardrailPolicySpec, name) is None
        }


def _first_wins(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    winners: dict[str, str] = {}
    for key, value in pairs:
        winners.setdefault(key, value)
    return winners

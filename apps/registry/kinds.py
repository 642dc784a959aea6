"""The kinds of resource. An app above this one adds its own with `register`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from apps.registry import models
from apps.registry.catalog import Catalog
from apps.registry.checks.agent import check_agent
from apps.registry.checks.guardrail import check_guardrail_policy
from apps.registry.checks.registry import check_registry
from apps.registry.checks.team import check_team
from apps.registry.checks.tenant import check_tenant
from apps.registry.specs.agent import AgentSpec
from apps.registry.specs.guardrail import GuardrailPolicySpec
from apps.registry.specs.modelroute import ModelRouteSpec
from apps.registry.specs.registry import RegistrySpec
from apps.registry.specs.status import AgentStatus, RegistryStatus, Status
from apps.registry.specs.team import TeamSpec
from apps.registry.specs.tenant import TenantSpec
from apps.registry.verdicts import Verdict
from ctxmesh.shapes import Shape


@dataclass(frozen=True)
class Kind:
    name: str
    plural: str
    short_name: str
    model: type[models.Resource]
    spec: type[Shape]
    check: Callable[[str, Any, Catalog], Verdict] = lambda name, spec, catalog: Verdict()
    """Pure. The catalog holds the resource itself, and knows the faults of the kinds registered before its own."""
    namespaced: bool = True
    status: type[Status] = Status
    columns: tuple[tuple[str, str], ...] = ()
    """What `kubectl get` shows of this kind, as headings and JSON paths."""

    def rows(self, namespace: str) -> QuerySet[models.Resource]:
        return self.model._default_manager.filter(namespace=namespace)


_kinds: dict[str, Kind] = {}


def register(kind: Kind) -> Kind:
    _kinds[kind.name] = kind
    return kind


def every() -> list[Kind]:
    return list(_kinds.values())


def within(namespace: str) -> list[Kind]:
    """The kinds that a namespace can hold. The empty string holds those that have none."""
    return [kind for kind in _kinds.values() if kind.namespaced == bool(namespace)]


def named(name: str) -> Kind | None:
    return _kinds.get(name)


def of(row: models.Resource) -> Kind:
    return next(kind for kind in _kinds.values() if isinstance(row, kind.model))


MODEL_ROUTE = register(Kind("ModelRoute", "modelroutes", "mr", models.ModelRoute, ModelRouteSpec))
GUARDRAIL_POLICY = register(
    Kind(
        "GuardrailPolicy",
        "guardrailpolicies",
        "gp",
        models.GuardrailPolicy,
        GuardrailPolicySpec,
        check_guardrail_policy,
    )
)
REGISTRY = register(
    Kind(
        "AgentRegistry",
        "agentregistries",
        "ar",
        models.AgentRegistry,
        RegistrySpec,
        check_registry,
        status=RegistryStatus,
    )
)
AGENT = register(
    Kind(
        "AgentDeployment",
        "agentdeployments",
        "agent",
        models.AgentDeployment,
        AgentSpec,
        check_agent,
        status=AgentStatus,
        columns=(("Registry", ".status.registry"), ("URL", ".status.url")),
    )
)
TEAM = register(
    Kind(
        "AgentTeam",
        "agentteams",
        "at",
        models.AgentTeam,
        TeamSpec,
        check_team,
        columns=(("Registry", ".spec.registryRef"), ("Supervisor", ".spec.supervisor.agentRef")),
    )
)
TENANT = register(Kind("Tenant", "tenants", "tn", models.Tenant, TenantSpec, check_tenant, namespaced=False))

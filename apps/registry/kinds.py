"""The kinds of resource. An app above this one adds its own with `register`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from apps.registry import models
from ctxmesh.shapes import Shape
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.checks.agent import check_agent
from ctxmesh.specs.checks.guardrail import check_guardrail_policy
from ctxmesh.specs.checks.registry import check_registry
from ctxmesh.specs.checks.team import check_team
from ctxmesh.specs.checks.tenant import check_tenant
from ctxmesh.specs.guardrail import GuardrailPolicySpec
from ctxmesh.specs.modelroute import ModelRouteSpec
from ctxmesh.specs.registry import RegistrySpec
from ctxmesh.specs.status import AgentStatus, RegistryStatus, Status
from ctxmesh.specs.team import TeamSpec
from ctxmesh.specs.tenant import TenantSpec
from ctxmesh.specs.verdicts import Verdict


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

"""This module lists the kinds of resource."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from ctxmesh.jsontext import Json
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
from ctxmesh.specs.status import AgentStatus, RegistryStatus, Status, WorkflowStatus
from ctxmesh.specs.team import TeamSpec
from ctxmesh.specs.tenant import TenantSpec
from ctxmesh.specs.verdicts import Verdict
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.compiler import check_in_catalog


@dataclass(frozen=True)
class Kind:
    """A kind of resource: its names, the model of its spec, and its check."""

    name: str
    plural: str
    short_name: str
    spec: type[Shape]
    check: Callable[[str, Any, Catalog], Verdict] = lambda name, spec, catalog: Verdict()
    """The check is pure. Its catalog holds the resource itself, and the faults of the kinds before its own in `ALL`."""
    namespaced: bool = True
    status: type[Status] = Status
    columns: tuple[tuple[str, str], ...] = ()
    """What `kubectl get` shows of this kind, as headings and JSON paths."""

    def read(self, stored: Json) -> Shape | None:
        """Parse a stored spec. Return None if this version cannot, as when a newer one wrote it."""
        try:
            return self.spec.model_validate(stored)
        except ValidationError:
            return None


MODEL_ROUTE = Kind("ModelRoute", "modelroutes", "mr", ModelRouteSpec)
GUARDRAIL_POLICY = Kind("GuardrailPolicy", "guardrailpolicies", "gp", GuardrailPolicySpec, check_guardrail_policy)
REGISTRY = Kind("AgentRegistry", "agentregistries", "ar", RegistrySpec, check_registry, status=RegistryStatus)
AGENT = Kind(
    "AgentDeployment",
    "agentdeployments",
    "agent",
    AgentSpec,
    check_agent,
    status=AgentStatus,
    columns=(("Registry", ".status.registry"), ("URL", ".status.url")),
)
TEAM = Kind(
    "AgentTeam",
    "agentteams",
    "at",
    TeamSpec,
    check_team,
    columns=(("Registry", ".spec.registryRef"), ("Supervisor", ".spec.supervisor.agentRef")),
)
TENANT = Kind("Tenant", "tenants", "tn", TenantSpec, check_tenant, namespaced=False)
WORKFLOW = Kind(
    "Workflow",
    "workflows",
    "wf",
    WorkflowSpec,
    check_in_catalog,
    status=WorkflowStatus,
    columns=(("Registry", ".spec.registryRef"),),
)

ALL = (MODEL_ROUTE, GUARDRAIL_POLICY, REGISTRY, AGENT, TEAM, TENANT, WORKFLOW)
BY_NAME = {kind.name: kind for kind in ALL}


def within(namespace: str) -> list[Kind]:
    """Return the kinds that a namespace can hold. The empty string holds those that have none."""
    return [kind for kind in ALL if kind.namespaced == bool(namespace)]

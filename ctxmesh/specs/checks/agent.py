"""This module checks an AgentDeployment against its namespace."""

from ctxmesh.errors import Fault
from ctxmesh.schemas import schema_faults
from ctxmesh.specs.agent import LAUNCHER_PORT, OUTBOUND_PORT, AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.checks.references import dangling, repeated_names
from ctxmesh.specs.checks.registry import undeclared_role
from ctxmesh.specs.guardrail import GuardrailPolicySpec
from ctxmesh.specs.modelroute import ModelRouteSpec
from ctxmesh.specs.registry import RegistrySpec
from ctxmesh.specs.verdicts import Advice, Verdict


def check_agent(name: str, spec: AgentSpec, catalog: Catalog) -> Verdict:
    verdict = Verdict()
    if registry := catalog.registry_of(name):
        verdict.status["registry"] = registry
        verdict.faults += undeclared_role(("spec", "role"), spec.role, registry, catalog.all(RegistrySpec)[registry])
    if spec.image and spec.port in (LAUNCHER_PORT, OUTBOUND_PORT):
        verdict.faults.append(Fault(("spec", "port"), f"the launcher in the agent's pod uses the port {spec.port}"))
    if spec.model:
        at = ("spec", "model")
        verdict.faults += dangling((*at, "routeRef"), "ModelRoute", spec.model.route_ref, catalog.all(ModelRouteSpec))
        verdict.faults += repeated_names((*at, "mcpServers"), [server.name for server in spec.model.mcp_servers])
    if policy := spec.guardrail_policy_ref:
        at = ("spec", "guardrailPolicyRef")
        verdict.faults += dangling(at, "GuardrailPolicy", policy, catalog.all(GuardrailPolicySpec))
        if catalog.fault(GuardrailPolicySpec, policy):
            verdict.faults.append(Fault(at, f"the GuardrailPolicy {policy!r} is unsound"))
    if spec.runtime.output_schema is not None:
        verdict.faults += schema_faults(spec.runtime.output_schema, ("spec", "runtime", "outputSchema"))
    if unknown := [caller for caller in spec.allowed_callers if caller not in catalog.all(AgentSpec)]:
        message = f"allowedCallers names agents that are not in this namespace: {', '.join(unknown)}"
        verdict.warnings.append(Advice("unknown_caller", message, ("spec", "allowedCallers")))
    return verdict

"""This module decides whether one agent may send to another, by today's resources."""

from collections.abc import Sequence

from ctxmesh import access
from ctxmesh.engine.mesh.headers import party
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.errors import Refusal, did_you_mean
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.registry import Guards, RegistrySpec


def of(catalog: Catalog, registry: str | None) -> Guards:
    spec = catalog.get(RegistrySpec, registry or "")
    return spec.guards if spec else Guards()


def check(catalog: Catalog, run: Run, path: Sequence[str], receiver: str, depth: int) -> None:
    """Refuse the hop unless the rules allow it. `path` ends with the sender, which acts for the user of `run`."""
    # First, so that an outsider cannot learn which agents there are.
    if (spec := catalog.get(AgentSpec, path[-1])) and spec.external:
        raise Refusal(403, "caller_not_allowed", f"{path[-1]!r} is external, so it may answer calls but make none.")
    _require_target(catalog, path[-1], receiver)
    sender = party(catalog, path[-1])
    if denial := access.check_call(sender, party(catalog, receiver)) or access.check_path(path, receiver):
        raise Refusal(403, denial.code, denial.message)
    if depth > (limit := of(catalog, catalog.registry_of(receiver)).max_depth):
        raise Refusal(403, "depth_exceeded", f"A chain may be {limit} hops long (maxDepth). Answer with what you have.")
    if not catalog.may_run(run.user_id):
        raise Refusal(403, "caller_not_allowed", f"{run.username} may no longer start runs in {run.namespace}.")


def require_synchronous(catalog: Catalog, agent: str) -> None:
    """Refuse unless the agent can answer a hop in one request, with no run of its own."""
    spec = catalog.all(AgentSpec)[agent]
    if spec.model or spec.protocol != "http":
        kind = "a hosted agent" if spec.model else "an A2A server"
        raise Refusal(502, "upstream_failure", f"{agent!r} is {kind}, which takes a run. Send it with ?mode=async.")
    if not catalog.endpoint(agent):
        raise Refusal(502, "upstream_failure", f"{agent!r} has no endpoint yet: no cluster has deployed its image.")
    # An unsound guardrail policy is left to the guardrails, which then block everything.
    if (fault := catalog.fault(AgentSpec, agent)) and not catalog.guardrails(agent).unavailable:
        raise Refusal(502, "upstream_failure", f"The agent {agent!r} is unsound: {fault}")


def spend_hop(uow: UnitOfWork, receiver: str) -> int:
    """Take one hop from the budget, and say how many are left. A stream is one conversation, or one root run."""
    budget = of(uow.catalog, uow.catalog.registry_of(receiver)).hop_budget
    if uow.stream.hops >= budget:
        raise Refusal(429, "budget_exceeded", f"All {budget:,} hops are spent (hopBudget). Answer with what you have.")
    uow.stream.hops += 1
    return budget - uow.stream.hops


def _require_target(catalog: Catalog, sender: str, target: str) -> None:
    if "/" in target:  # whether or not it exists, which is no business of the sender's
        raise Refusal(403, "cross_registry_denied", f"{target!r} is in another namespace, and so another registry.")
    if catalog.party(target) is None:
        hint = did_you_mean(target, catalog.members(catalog.registry_of(sender) or ""))
        raise Refusal(404, "unknown_target", f"There is no agent {target!r}{hint}.")

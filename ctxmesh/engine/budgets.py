"""Whether a run may start more work. The counters are stored on the runs above it, so a lost Redis resets nothing."""

import sys
from collections.abc import Iterator
from dataclasses import astuple, dataclass

from ctxmesh.engine.effects import Observation
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.engine.usage import Usage, total_cost
from ctxmesh.errors import Refusal
from ctxmesh.failures import FINAL, Status
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog


@dataclass(frozen=True)
class Limit:
    """How many more sub-runs one bound allows, and what to say when it allows no more."""

    left: int
    code: str
    message: str


_UNBOUNDED = Limit(sys.maxsize, "", "")


def tightest(uow: UnitOfWork, run: Run) -> Limit:
    """Return the bound that the run's next children meet first, leaving aside the tenant's `maxActiveRuns`."""
    if not uow.catalog.may_run(run.user_id):
        return Limit(0, "caller_not_allowed", f"{run.username} may no longer start runs in {run.namespace}.")
    return usage_spent(uow, run) or spawns_left(uow, run)


def spawns_left(uow: UnitOfWork, run: Run) -> Limit:
    """Return the tightest of the bounds on depth and on the number of sub-runs."""
    return min(_spawn_limits(uow, run), key=lambda limit: limit.left, default=_UNBOUNDED)


def usage_spent(uow: UnitOfWork, run: Run) -> Limit | None:
    """Return the `maxTokens` or the `maxCostUsd` above the run that has been spent, if one has."""
    for owner in uow.enclosing(run):
        if not (budget := owner.context.get("budget")):
            continue
        if budget["tokens"] is not None and owner.input_tokens + owner.output_tokens >= budget["tokens"]:
            return Limit(0, "budget_exceeded", f"{owner.label} has spent its maxTokens of {budget['tokens']:,}.")
        if "cost" in budget and owner.context.get("known_cost", 0) >= budget["cost"]:
            return Limit(0, "budget_exceeded", f"{owner.label} has spent its maxCostUsd of {budget['cost']:,.10g}.")
    return None


def limits_cost(uow: UnitOfWork, run: Run) -> bool:
    """Tell whether any budget that the run spends has a `maxCostUsd`."""
    return any("cost" in each.context["budget"] for each in uow.enclosing(run) if "budget" in each.context)


def max_fan_out(uow: UnitOfWork, run: Run) -> int:
    """Return that of the run's own budget or, if it has none, of the nearest around it."""
    return next(each.context["budget"]["fan_out"] for each in uow.enclosing(run) if "budget" in each.context)


def spend(uow: UnitOfWork, run: Run, spawns: int) -> None:
    for each in uow.enclosing(run):
        each.spawns += spawns


def add_usage(uow: UnitOfWork, run: Run, used: Usage) -> None:
    if not used:
        return
    uow.effects.observations.append(Observation(run, "usage", used.as_json()))
    for each in uow.enclosing(run):
        each.input_tokens, each.output_tokens, each.cached_input_tokens, each.cost_usd = astuple(each.usage + used)
        if used.cost_usd and "cost" in each.context.get("budget", ()):
            each.context["known_cost"] = total_cost(each.context.get("known_cost"), used.cost_usd)


# Limits that span streams. Each is read from the store under a lock, and corrected by what this transaction has done.


def room_in_tenant(uow: UnitOfWork) -> Limit:
    """Return what is left of the tenant's `maxActiveRuns`. It stays true until this transaction ends."""
    if uow.catalog.tenant is None:
        return _UNBOUNDED
    name, tenant = uow.catalog.tenant
    if (allowed := tenant.quota.max_active_runs) is None:
        return _UNBOUNDED
    active = uow.transaction.under_limit(f"tenant {name}", lambda: uow.env.store.count_unfinished(tenant.namespaces))
    for run, stored in uow.transaction.runs():
        if run.namespace in tenant.namespaces:
            active += (not run.is_final) - bool(stored and stored not in FINAL)
    return Limit(allowed - active, "tenant_quota_exceeded", f"Tenant {name} is at its maxActiveRuns of {allowed:,}.")


def require_room_in_tenant(uow: UnitOfWork) -> None:
    if (quota := room_in_tenant(uow)).left < 1:
        raise Refusal(429, quota.code, quota.message, retry_after=1)


def max_concurrency(catalog: Catalog, agent: str | None) -> int:
    """Return the most calls that the agent may have in flight across the fleet, or 0 if there is no cap."""
    spec = catalog.get(AgentSpec, agent) if agent else None
    return spec.max_concurrency if spec else 0


def must_park(uow: UnitOfWork, run: Run) -> bool:
    """Tell whether the run's agent is at its cap. Older parked runs count as in flight, so none is overtaken."""
    if not (run.agent and (cap := max_concurrency(uow.catalog, run.agent))):
        return False
    store, key = uow.env.store, (run.namespace, run.agent)
    running, parked = uow.transaction.under_limit(
        f"agent {run.namespace}/{run.agent}", lambda: (store.count_running(*key), store.oldest_parked(*key, cap))
    )
    older = {run_id for run_id, created_at in parked.items() if created_at < run.created_at}
    for other, stored in uow.transaction.runs():
        if (other.namespace, other.agent) == key:
            running += (other is not run and other.status == Status.RUNNING) - (stored == Status.RUNNING)
            (older.add if other.is_parked and other.created_at < run.created_at else older.discard)(other.id)
    return running + len(older) >= cap


def unpark(uow: UnitOfWork, agent: str) -> None:
    """Have the agent's oldest parked runs made due, once this transaction's own changes are saved."""

    def write() -> None:
        if uow.env.store.unpark(uow.stream.namespace, agent, cap, uow.now):
            uow.effects.backlogged.add(uow.stream.namespace)

    if (cap := max_concurrency(uow.catalog, agent)) and (unpark, agent) not in uow.memo:
        uow.memo[unpark, agent] = True
        uow.writes.append(write)


def _spawn_limits(uow: UnitOfWork, run: Run) -> Iterator[Limit]:
    for levels, owner in enumerate((each for each in uow.enclosing(run) if each.kind != "body"), start=1):
        if budget := owner.context.get("budget"):
            if levels > budget["depth"]:
                message = f"{owner.label} allows sub-runs {budget['depth']} levels deep (maxSpawnDepth)."
                yield Limit(0, "spawn_depth_exceeded", message)
            message = f"{owner.label} allows {budget['total']:,} sub-runs in all (maxTotalSpawns)."
            yield Limit(budget["total"] - owner.spawns, "total_spawns_exceeded", message)
    if uow.catalog.tenant and (allowed := uow.catalog.tenant[1].quota.max_spawns_per_run) is not None:
        message = f"Tenant {uow.catalog.tenant[0]} allows {allowed:,} sub-runs in one tree (maxSpawnsPerRun)."
        yield Limit(allowed - owner.spawns, "tenant_quota_exceeded", message)

"""Whether a run may start more work. The counters are columns of the runs above it, so a lost Redis resets nothing."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

from apps.runs.engine import store
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh.specs.catalog import Catalog


@dataclass(frozen=True)
class Limit:
    """How many more sub-runs one bound allows."""

    left: int
    code: str
    message: str


_UNBOUNDED = Limit(sys.maxsize, "", "")


def tightest(tree: Tree, run: Run) -> Limit:
    """The bound that `run`'s next children meet first, leaving aside the tenant's `maxActiveRuns`."""
    return min(_limits(tree, run), key=lambda limit: limit.left, default=_UNBOUNDED)


def spend(tree: Tree, run: Run, spawns: int) -> None:
    for each in tree.enclosing(run):
        each.spawns += spawns


def add_usage(tree: Tree, run: Run, input_tokens: int, output_tokens: int) -> None:
    tree.happened.append((run, "usage", {"inputTokens": input_tokens, "outputTokens": output_tokens}))
    for each in tree.enclosing(run):
        each.input_tokens += input_tokens
        each.output_tokens += output_tokens


def tokens_spent(tree: Tree, run: Run) -> Limit | None:
    for owner in tree.enclosing(run):
        most = owner.brief["budget"]["tokens"] if "budget" in owner.brief else None
        if most is not None and owner.input_tokens + owner.output_tokens >= most:
            return Limit(0, "budget_exceeded", f"{owner.label} has spent its maxTokens of {most:,}.")
    return None


def active_runs(catalog: Catalog) -> Limit | None:
    """What is left of the tenant's `maxActiveRuns`. It stays true until this transaction ends."""
    if catalog.tenant is None:
        return None
    name, tenant = catalog.tenant
    if (most := tenant.quota.max_active_runs) is None:
        return None
    store.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"tenant {name}"])
    [(active,)] = store.execute(
        "SELECT count(*) FROM runs_run WHERE namespace = ANY(%s) AND finished_at IS NULL", [list(tenant.namespaces)]
    )
    return Limit(most - active, "tenant_quota_exceeded", f"Tenant {name} is at its maxActiveRuns of {most:,}.")


def room_in_tenant(tree: Tree) -> Limit:
    """Like `active_runs`, counting also what this transaction has started or ended."""
    if tree.catalog.tenant:
        tree.flush()
    limit = active_runs(tree.catalog) or _UNBOUNDED
    return replace(limit, left=limit.left - sum(not run.status for run in tree.agenda))  # those are not saved yet


def max_fan_out(tree: Tree, run: Run) -> int:
    """That of the run's own budget or, if it has none, of the nearest around it."""
    return next(each.brief["budget"]["fan_out"] for each in tree.enclosing(run) if "budget" in each.brief)


def for_tree(tree: Tree, run: Run) -> Iterator[Limit]:
    """The bounds that no other run's ending can loosen."""
    for levels, owner in enumerate(tree.enclosing(run), start=1):
        if budget := owner.brief.get("budget"):
            if levels > budget["depth"]:
                message = f"{owner.label} allows sub-runs {budget['depth']} levels deep (maxSpawnDepth)."
                yield Limit(0, "spawn_depth_exceeded", message)
            message = f"{owner.label} allows {budget['total']:,} sub-runs in all (maxTotalSpawns)."
            yield Limit(budget["total"] - owner.spawns, "total_spawns_exceeded", message)
    if tree.catalog.tenant and (most := tree.catalog.tenant[1].quota.max_spawns_per_run) is not None:
        message = f"Tenant {tree.catalog.tenant[0]} allows {most:,} sub-runs in one tree (maxSpawnsPerRun)."
        yield Limit(most - owner.spawns, "tenant_quota_exceeded", message)


def _limits(tree: Tree, run: Run) -> Iterator[Limit]:
    if not tree.catalog.may_run(run.user_id):
        yield Limit(0, "caller_not_allowed", f"{run.username} may no longer start runs in {run.namespace}.")
    if spent := tokens_spent(tree, run):
        yield spent
    yield from for_tree(tree, run)

"""An agent's `maxConcurrency`, across the fleet. A run past it is parked: queued, with no `due_at`."""

from functools import lru_cache

from apps.runs.engine import store
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog

_PARKED = "status = 'queued' AND due_at IS NULL AND agent IS NOT NULL"
_OF_AGENT = "namespace = %(namespace)s AND agent = %(agent)s"
_IN_FLIGHT = f"SELECT count(*) FROM runs_run WHERE {_OF_AGENT} AND status = 'running' AND finished_at IS NULL"


def cap(catalog: Catalog, agent: str | None) -> int:
    spec = catalog.get(AgentSpec, agent) if agent else None
    return spec.max_concurrency if spec else 0


@lru_cache(maxsize=256)
def has_fleet_limits(catalog: Catalog) -> bool:
    """Such limits are counted under a lock beyond the tree's. Two of those in one transaction could deadlock."""
    return catalog.tenant is not None or any(spec.max_concurrency for spec in catalog.all(AgentSpec).values())


def must_wait(tree: Tree, run: Run) -> bool:
    """Older parked runs count as in flight, so that nothing overtakes them."""
    if not (most := cap(tree.catalog, run.agent)):
        return False
    store.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"agent {run.namespace}/{run.agent}"])
    tree.flush()
    [(ahead,)] = store.execute(
        f"""
        SELECT ({_IN_FLIGHT} AND id <> %(id)s) + count(*)
        FROM (SELECT FROM runs_run WHERE {_OF_AGENT} AND {_PARKED} AND created_at < %(at)s LIMIT %(most)s) older
        """,
        {"namespace": run.namespace, "agent": run.agent, "id": run.id, "at": run.created_at, "most": most},
    )
    return bool(ahead >= most)


def vacate(tree: Tree, run: Run) -> None:
    if run.agent and cap(tree.catalog, run.agent):
        tree.vacated.add(run.agent)


def unpark(catalog: Catalog, agent: str) -> int:
    """Make the oldest parked runs due, as many as there is room for. Each is checked again when it is claimed."""
    return store.execute(
        f"""
        UPDATE runs_run SET due_at = now() WHERE id = ANY(ARRAY(
            SELECT id FROM runs_run WHERE {_OF_AGENT} AND {_PARKED} ORDER BY created_at
            LIMIT greatest(0, %(most)s - ({_IN_FLIGHT})) FOR NO KEY UPDATE SKIP LOCKED
        ))
        """,
        {"namespace": catalog.namespace, "agent": agent, "most": cap(catalog, agent) or 1000},
    ).rowcount


def agents_with_parked_runs() -> list[tuple[str, str]]:
    return store.execute(f"SELECT DISTINCT namespace, agent FROM runs_run WHERE {_PARKED}").fetchall()

"""Whether one agent may send to another, by today's resources."""

from collections.abc import Sequence

from apps.registry.catalog import Catalog
from apps.registry.specs.registry import Guards, RegistrySpec
from apps.runs.agents.envelopes import party
from apps.runs.engine import store
from apps.runs.engine.tree import Tree
from ctxmesh import access
from ctxmesh.errors import Refusal, did_you_mean


def of(catalog: Catalog, registry: str | None) -> Guards:
    spec = catalog.get(RegistrySpec, registry or "")
    return spec.guards if spec else Guards()


def resolve(catalog: Catalog, sender: str, target: str) -> str:
    """The agent that `target` names, with or without its namespace."""
    namespace, _, name = target.rpartition("/")
    if namespace not in ("", catalog.namespace):  # whether or not it exists there
        raise Refusal(403, "cross_registry_denied", f"{target[:130]!r} is in another namespace, and so registry.")
    if catalog.party(name) is None:
        hint = did_you_mean(name, catalog.members(catalog.registry_of(sender) or ""))
        raise Refusal(404, "unknown_target", f"There is no agent {name[:100]!r}{hint}.")
    return name


def check(catalog: Catalog, path: Sequence[str], receiver: str, depth: int) -> None:
    """`path` ends with the sender."""
    sender = party(catalog, path[-1])
    if denial := access.check_call(sender, party(catalog, receiver)) or access.check_path(path, receiver):
        raise Refusal(403, denial.code, denial.message)
    if depth > (most := of(catalog, catalog.registry_of(receiver)).max_depth):
        raise Refusal(403, "depth_exceeded", f"A chain may be {most} hops long (maxDepth). Answer with what you have.")


def spend_hop(tree: Tree, receiver: str) -> int:
    """Take one hop from the budget, and say how many are left. A stream is one conversation, or one root run."""
    budget = of(tree.catalog, tree.catalog.registry_of(receiver)).hop_budget
    spent = store.execute(
        "UPDATE runs_stream SET hops = hops + 1 WHERE id = %s AND hops < %s RETURNING hops", [tree.stream_id, budget]
    ).fetchone()
    if spent is None:
        raise Refusal(429, "budget_exceeded", f"All {budget:,} hops are spent (hopBudget). Answer with what you have.")
    return budget - int(spent[0])

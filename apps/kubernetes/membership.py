"""This module brings the registries' network policies up to date.

An agent leaves one before it joins another, so that it is never a way between the two.
"""

from collections.abc import Mapping

from apps.kubernetes.policies import BASELINE, EGRESS, Policies, name_for
from apps.kubernetes.problems import Key, Problem
from apps.kubernetes.writer import Writer
from ctxmesh.resources.kinds import AGENT, REGISTRY

_HELD_BACK = Problem("Refused", "The network policy of the registry that it left cannot be changed.")


def update(writer: Writer, policies: Policies, members: Mapping[str, set[str]]) -> dict[Key, Problem]:
    """Write and prune the registries' policies, and return the problems.

    `members` has every registry of the namespace.
    """
    registries = {name_for(registry): registry for registry in members}

    def named() -> dict[str, set[str]]:
        ours = writer.ours(policies.type)
        return {name: policies.members_in(live) for name, live in ours.items() if name not in (BASELINE, EGRESS)}

    def write(wanted: Mapping[str, set[str]]) -> dict[str, Problem]:
        return writer.put(policies.type, [policies.of_registry(registries[name], wanted[name]) for name in wanted])

    wanted = {name: members[registry] for name, registry in registries.items()}
    unpruned = writer.prune(policies.type, keep=[BASELINE, EGRESS, *wanted])
    write({name: agents & wanted[name] for name, agents in named().items() if name in wanted and agents - wanted[name]})
    held = {agent for name, agents in named().items() for agent in agents - wanted.get(name, set())}
    unwritten = write({name: agents - held for name, agents in wanted.items()})
    return {
        **{(policies.type.kind, name): problem for name, problem in unpruned.items()},
        **{(REGISTRY.name, registries[name]): problem for name, problem in unwritten.items()},
        **{(AGENT.name, agent): _HELD_BACK for agent in held},
    }

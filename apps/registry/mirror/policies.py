"""Network policies: a baseline that closes every agent of a namespace, and one for each registry that lets its
members reach each other. The baseline names no agent, so a pod is closed from the moment that it exists.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from apps.registry.mirror.objects import AGENT_LABEL, CALICO_POLICY, Type
from apps.registry.specs.agent import LAUNCHER_PORT
from ctxmesh.jsontext import Json

BASELINE = "ctxmesh-agents"
WORKER_LABELS = {"app.kubernetes.io/name": "ctxmesh", "app.kubernetes.io/component": "worker"}

# Calico tries policies from the lowest order up, and plain ones at 1000. Below ours is room for an operator's own.
_REGISTRY_ORDER = 500
_BASELINE_ORDER = 600

Members = Collection[str] | None
"""None stands for the baseline, which is over every agent and admits none of them."""


def name_for(registry: str) -> str:
    return f"ctxmesh-registry-{registry}"


@dataclass(frozen=True)
class Policies:
    """Those of one namespace."""

    type: Type
    namespace: str
    platform_namespace: str

    def baseline(self) -> Json:
        return self._policy(BASELINE, None)

    def of_registry(self, registry: str, members: Collection[str]) -> Json:
        return self._policy(name_for(registry), members)

    def members_in(self, live: Json) -> set[str]:
        """The agents that a registry's policy names now."""
        spec = live.get("spec", {})
        if self.type == CALICO_POLICY:
            return set(re.findall(r"'([^']*)'", spec.get("selector", "")))
        tests = spec.get("podSelector", {}).get("matchExpressions", [])
        return {name for test in tests for name in test.get("values", [])}

    def _policy(self, name: str, members: Members) -> Json:
        render = _calico if self.type == CALICO_POLICY else _plain
        return self.type.new(self.namespace, name, render(members, self.platform_namespace))


def _calico(members: Members, platform_namespace: str) -> Json:
    """The first rule that matches decides. A selector with no `namespaceSelector` stays in the policy's namespace."""
    any_agent = f"has({AGENT_LABEL})"
    if members:
        names = ", ".join(f"'{name}'" for name in sorted(members))
        selector = f"{AGENT_LABEL} in {{{names}}}"
    else:
        selector = any_agent if members is None else f"{any_agent} && !{any_agent}"
    workers = {
        "namespaceSelector": f"projectcalico.org/name == '{platform_namespace}'",
        "selector": " && ".join(f"{key} == '{value}'" for key, value in WORKER_LABELS.items()),
    }
    peers = [{"selector": selector}] if members else []
    allow, launcher = {"action": "Allow", "protocol": "TCP"}, {"ports": [LAUNCHER_PORT]}
    return {
        "order": _BASELINE_ORDER if members is None else _REGISTRY_ORDER,
        "selector": selector,
        "types": ["Ingress", "Egress"],
        "ingress": [
            *({**allow, "source": source, "destination": launcher} for source in [*peers, workers]),
            {"action": "Deny"},
        ],
        "egress": [
            *({**allow, "destination": peer | launcher} for peer in peers),
            {"action": "Deny", "destination": {"namespaceSelector": "all()", "selector": any_agent}},
            {"action": "Allow"},
        ],
    }


def _plain(members: Members, platform_namespace: str) -> Json:
    """These can only allow, and what all the policies over a pod allow adds up."""
    is_agent, is_no_agent = ({"key": AGENT_LABEL, "operator": each} for each in ("Exists", "DoesNotExist"))
    tests: list[Json] = [is_agent] if members is None else [is_agent, is_no_agent]
    if members:
        tests = [{"key": AGENT_LABEL, "operator": "In", "values": sorted(members)}]
    workers = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": platform_namespace}},
        "podSelector": {"matchLabels": WORKER_LABELS},
    }
    all_but_agents = [
        {"namespaceSelector": {}, "podSelector": {"matchExpressions": [is_no_agent]}},
        {"ipBlock": {"cidr": "0.0.0.0/0"}},
        {"ipBlock": {"cidr": "::/0"}},
    ]
    peers = [{"podSelector": {"matchExpressions": tests}}] if members else []
    launcher = [{"protocol": "TCP", "port": LAUNCHER_PORT}]
    return {
        "podSelector": {"matchExpressions": tests},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": [*peers, workers], "ports": launcher}],
        "egress": [*({"to": [peer], "ports": launcher} for peer in peers), {"to": all_but_agents}],
    }

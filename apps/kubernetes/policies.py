"""This module renders network policies: a baseline that closes every agent of a namespace, and one for each registry
that lets its members reach each other. The baseline names no agent, so a pod is closed from the moment that it exists.

Neither says anything of egress. Once a policy governs a pod's egress, whatever no rule allows is dropped, so it would
have to allow the rest, and that would undo an operator's default deny. Only in a Calico tier of its own can a policy
deny some connections and pass the others on undecided.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from apps.kubernetes.objects import AGENT_LABEL, CALICO_POLICY, TIER, Type
from ctxmesh.jsontext import Json
from ctxmesh.outbound import Network
from ctxmesh.specs.agent import LAUNCHER_PORT

BASELINE = "ctxmesh-agents"
TIER_NAME = "ctxmesh-agents"  # not "ctxmesh", which kustomize would take for the ConfigMap's name in the job's role
EGRESS = f"{TIER_NAME}.egress"  # Calico wants a policy's name to start with its tier's

# Calico tries policies from the lowest order up, and plain ones at 1000. Below ours is room for an operator's own.
_REGISTRY_ORDER = 500
_BASELINE_ORDER = 600
_TIER_ORDER = 10_000  # after the tier of Kubernetes' admin policies (1,000), and before the default one (1,000,000)

_ANY_AGENT = f"has({AGENT_LABEL})"
_NAME_LABEL, _COMPONENT_LABEL = "app.kubernetes.io/name", "app.kubernetes.io/component"
_CALLERS = ("api", "worker")  # the API relays synchronous hops
_DNS_PORT = 53

Members = Collection[str] | None
"""None stands for the baseline, which is over every agent and admits none of them."""


def name_for(registry: str) -> str:
    return f"ctxmesh-registry-{registry}"


def tier() -> Json:
    return TIER.new("", TIER_NAME, {"order": _TIER_ORDER})


@dataclass(frozen=True)
class Policies:
    """The renderer of one namespace's network policies."""

    type: Type
    namespace: str
    platform_namespace: str
    denied_networks: Collection[Network] = ()

    def baseline(self) -> Json:
        return self._policy(BASELINE, None)

    def of_registry(self, registry: str, members: Collection[str]) -> Json:
        return self._policy(name_for(registry), members)

    def egress(self) -> Json:
        """Return the egress policy, which is for Calico only.

        It allows nothing: what it passes is up to the operator's policies, and open without any.
        """
        launchers = {"selector": _ANY_AGENT, "ports": [LAUNCHER_PORT]}
        rules: list[Json] = [
            {"action": "Pass", "protocol": "TCP", "destination": launchers},  # the callee's policy knows its registry
            {"action": "Deny", "destination": {"namespaceSelector": "all()", "selector": _ANY_AGENT}},
            # The API may be in a denied network. So may the resolver: a node's own has a link-local address.
            {"action": "Pass", "destination": _calico_platform(self.platform_namespace, ["api"])},
            *({"action": "Pass", "protocol": each, "destination": {"ports": [_DNS_PORT]}} for each in ("UDP", "TCP")),
        ]
        for version in (4, 6):  # Calico refuses a rule that mixes them
            if nets := [str(each) for each in self.denied_networks if each.version == version]:
                rules.append({"action": "Deny", "ipVersion": version, "destination": {"nets": nets}})
        spec = {"tier": TIER_NAME, "order": _BASELINE_ORDER, "selector": _ANY_AGENT, "types": ["Egress"]}
        return CALICO_POLICY.new(self.namespace, EGRESS, spec | {"egress": [*rules, {"action": "Pass"}]})

    def members_in(self, live: Json) -> set[str]:
        """Return the agents that a registry's policy names now."""
        spec = live.get("spec", {})
        if self.type == CALICO_POLICY:
            return set(re.findall(r"'([^']*)'", spec.get("selector", "")))
        tests = spec.get("podSelector", {}).get("matchExpressions", [])
        return {name for test in tests for name in test.get("values", [])}

    def _policy(self, name: str, members: Members) -> Json:
        render = _calico if self.type == CALICO_POLICY else _plain
        return self.type.new(self.namespace, name, render(members, self.platform_namespace))


def _calico(members: Members, platform_namespace: str) -> Json:
    """Return the spec of a Calico policy.

    The first rule that matches decides. A selector with no `namespaceSelector` stays in the policy's namespace.
    """
    if members:
        selector = _calico_in(AGENT_LABEL, members)
    else:
        selector = _ANY_AGENT if members is None else f"{_ANY_AGENT} && !{_ANY_AGENT}"
    peers = [{"selector": selector}] if members else []
    allow = {"action": "Allow", "protocol": "TCP", "destination": {"ports": [LAUNCHER_PORT]}}
    return {
        "order": _BASELINE_ORDER if members is None else _REGISTRY_ORDER,
        "selector": selector,
        "types": ["Ingress"],
        "ingress": [
            *({**allow, "source": source} for source in [*peers, _calico_platform(platform_namespace, _CALLERS)]),
            {"action": "Deny"},
        ],
    }


def _calico_platform(namespace: str, components: Collection[str]) -> Json:
    return {
        "namespaceSelector": f"projectcalico.org/name == '{namespace}'",
        "selector": f"{_NAME_LABEL} == 'ctxmesh' && {_calico_in(_COMPONENT_LABEL, components)}",
    }


def _calico_in(label: str, values: Collection[str]) -> str:
    quoted = ", ".join(f"'{each}'" for each in sorted(values))
    return f"{label} in {{{quoted}}}"


def _plain(members: Members, platform_namespace: str) -> Json:
    """Return the spec of a plain NetworkPolicy. These can only allow, and what all those over a pod allow adds up."""
    is_agent, is_no_agent = ({"key": AGENT_LABEL, "operator": each} for each in ("Exists", "DoesNotExist"))
    tests: list[Json] = [is_agent] if members is None else [is_agent, is_no_agent]
    if members:
        tests = [{"key": AGENT_LABEL, "operator": "In", "values": sorted(members)}]
    platform = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": platform_namespace}},
        "podSelector": {
            "matchLabels": {_NAME_LABEL: "ctxmesh"},
            "matchExpressions": [{"key": _COMPONENT_LABEL, "operator": "In", "values": list(_CALLERS)}],
        },
    }
    peers = [{"podSelector": {"matchExpressions": tests}}] if members else []
    return {
        "podSelector": {"matchExpressions": tests},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [*peers, platform], "ports": [{"protocol": "TCP", "port": LAUNCHER_PORT}]}],
    }

"""Whether a connection gets through a set of network policies, by the documented rules of Calico and of Kubernetes.

It knows only what the mirror's policies use, and fails on anything else, a malformed selector included.
"""

import math
import re
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from apps.kubernetes.policies import TIER_NAME, tier

_TIER_ORDERS = {"default": 1_000_000, TIER_NAME: tier()["spec"]["order"]}
_KEY = r"[a-zA-Z0-9_./-]+"
_TEXT = r"'[^']*'"


@dataclass(frozen=True)
class Peer:
    """A pod, or with no namespace an address outside the cluster."""

    namespace: str | None
    labels: dict = field(default_factory=dict)
    address: str = "10.244.0.1"


def connects(policies, source, target, port, protocol="TCP"):
    packet = {"source": source, "destination": target, "port": port, "protocol": protocol}
    return all(
        _lets_through([each for each in policies if each["metadata"]["namespace"] == pod.namespace], pod, way, packet)
        for pod, way in ((source, "Egress"), (target, "Ingress"))
    )


def _lets_through(policies, pod, direction, packet):
    """A tier that governs a pod drops what it neither allows nor passes. Plain policies are in the default tier."""
    tiers = {}
    for each in policies:
        spec = each["spec"]
        if each["apiVersion"] == "projectcalico.org/v3":
            if direction in spec["types"] and _calico_selects(spec["selector"], pod.labels):
                rules = [
                    rule for rule in spec.get(direction.lower(), []) if _calico_matches(rule, pod.namespace, packet)
                ]
                verdict = spec.get("order", math.inf), rules[0]["action"] if rules else None
                tiers.setdefault(spec.get("tier", "default"), []).append(verdict)
        elif direction in spec["policyTypes"] and _plain_selects(spec["podSelector"], pod.labels):
            action = "Allow" if _plain_allows(spec, pod, direction, packet) else None
            tiers.setdefault("default", []).append((1000, action))
    for name in sorted(tiers, key=_TIER_ORDERS.__getitem__):
        action = next((action for _, action in sorted(tiers[name], key=lambda each: each[0]) if action), "Deny")
        if action != "Pass":
            return {"Allow": True, "Deny": False}[action]
    return True


def _calico_matches(rule, namespace, packet):
    assert rule.keys() <= {"action", "protocol", "ipVersion", "source", "destination"}
    tests = [rule.get("protocol", packet["protocol"]) == packet["protocol"]]
    for side in ("source", "destination"):
        entity, peer = rule.get(side, {}), packet[side]
        assert entity.keys() <= {"selector", "namespaceSelector", "ports", "nets"}
        if "nets" in entity:
            nets = [ip_network(each) for each in entity["nets"]]
            assert {each.version for each in nets} == {rule["ipVersion"]}, "Calico refuses a mix of IP versions"
            tests.append(any(ip_address(peer.address) in each for each in nets))
        if "ports" in entity:
            assert (side, "protocol" in rule) == ("destination", True), "Calico refuses a port with no protocol"
            tests.append(packet["port"] in entity["ports"])
        if "selector" in entity:
            tests.append(_calico_selects(entity["selector"], peer.labels))
        if "namespaceSelector" in entity:
            named = _calico_selects(entity["namespaceSelector"], {"projectcalico.org/name": peer.namespace})
            tests.append(named and peer.namespace is not None)
        elif "selector" in entity:
            tests.append(peer.namespace == namespace)
    return all(tests)


def _calico_selects(selector, labels):
    def holds(term):
        if match := re.fullmatch(rf"(!?)has\(({_KEY})\)", term):
            return (match[2] in labels) != bool(match[1])
        if match := re.fullmatch(rf"({_KEY}) (?:== {_TEXT}|in \{{{_TEXT}(?:, {_TEXT})*\}})", term):
            return f"'{labels.get(match[1])}'" in re.findall(_TEXT, term)
        assert term == "all()", f"malformed selector: {selector}"
        return True

    return False not in [holds(term) for term in selector.split(" && ")]


def _plain_allows(spec, pod, direction, packet):
    side, other = ("to", packet["destination"]) if direction == "Egress" else ("from", packet["source"])
    port = {"protocol": packet["protocol"], "port": packet["port"]}
    return any(
        (not rule.get("ports") or port in rule["ports"])
        and (not rule.get(side) or any(_plain_matches(each, pod.namespace, other) for each in rule[side]))
        for rule in spec.get(direction.lower(), [])
    )


def _plain_matches(entity, namespace, peer):
    if "ipBlock" in entity:  # some network plugins match pods by these too, which is the worse case
        return ip_address(peer.address) in ip_network(entity["ipBlock"]["cidr"])
    if peer.namespace is None:
        return False
    there = entity.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": namespace}})
    in_namespace = _plain_selects(there, {"kubernetes.io/metadata.name": peer.namespace})
    return in_namespace and _plain_selects(entity.get("podSelector", {}), peer.labels)


def _plain_selects(selector, labels):
    def holds(test):
        found = {"Exists": test["key"] in labels, "DoesNotExist": test["key"] not in labels}
        return labels.get(test["key"]) in test["values"] if test["operator"] == "In" else found[test["operator"]]

    tests = selector.get("matchExpressions", [])
    return selector.get("matchLabels", {}).items() <= labels.items() and all(map(holds, tests))

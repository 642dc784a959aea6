"""The generated rules, evaluated for every pair of pods."""

import re
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from apps.kubernetes.objects import AGENT_LABEL, CALICO_POLICY, PLAIN_POLICY, POLICIES
from apps.kubernetes.policies import Policies
from ctxmesh.outbound import parse_networks
from ctxmesh.specs.agent import LAUNCHER_PORT
from tests.support.network import Peer, connects
from tests.support.platform import ROOT


def pod_of(file):
    deployment = next(YAML(typ="safe").load_all(ROOT / "k8s" / file))
    return Peer(deployment["metadata"]["namespace"], deployment["spec"]["template"]["metadata"]["labels"])


WORKER, API = pod_of("worker.yaml"), pod_of("api.yaml")
STRANGERS = [
    pod_of("sync.yaml"),
    Peer("one", API.labels),
    Peer("one", {"app": "web"}),
    Peer("one", WORKER.labels),
    Peer(None, address="203.0.113.7"),
]
NEEDED = [
    (API, 8000, "TCP"),
    (Peer("kube-system", {"k8s-app": "kube-dns"}), 53, "UDP"),
    (Peer("kube-system", {"k8s-app": "kube-dns"}), 53, "TCP"),
    (Peer("models", {"app": "llm"}), 8081, "TCP"),
    (Peer(None, address="203.0.113.7"), 443, "TCP"),
    (Peer(None, address="2001:db8::7"), 443, "TCP"),
    (Peer(None, address="169.254.20.10"), 53, "UDP"),
]
DENIED = parse_networks("169.254.0.0/16,fd00:ec2::/32")
NAMESPACES, REGISTRIES = ("one", "two"), ("x", "y", "z")

# Each agent's registry, by namespace and name. The same names turn up in both namespaces, on purpose.
worlds = st.dictionaries(
    st.tuples(st.sampled_from(NAMESPACES), st.sampled_from(["a", "a-b", "b", "1", "in", "has"])),
    st.sampled_from([None, *REGISTRIES]),
    min_size=3,
)


def policies_for(type_, world):
    found = []
    for namespace in NAMESPACES:
        policies = Policies(type_, namespace, "ctxmesh", DENIED)
        found += [policies.baseline(), *([policies.egress()] if type_ == CALICO_POLICY else [])]
        for registry in REGISTRIES:
            members = {name for (at, name), home in world.items() if (at, home) == (namespace, registry)}
            found.append(policies.of_registry(registry, members))
            assert policies.members_in(found[-1]) == members
    return found


@pytest.mark.parametrize("type_", POLICIES, ids=["calico", "plain"])
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(world=worlds)
def test_agents_reach_their_own_registry_and_what_they_need_and_nothing_else_reaches_them(type_, world):
    policies = policies_for(type_, world)
    pods = [(Peer(at, {AGENT_LABEL: name}), home and (at, home)) for (at, name), home in world.items()]
    for (caller, home), (callee, other) in product(pods, repeat=2):
        assert connects(policies, caller, callee, LAUNCHER_PORT) == (home is not None and home == other)
        assert not connects(policies, caller, callee, 8080)
        if type_ == CALICO_POLICY and caller.namespace != callee.namespace:
            unguarded = [each for each in policies if each["metadata"]["namespace"] == caller.namespace]
            assert not connects(unguarded, caller, callee, LAUNCHER_PORT)
    for pod, _ in pods:
        for caller in (WORKER, API):
            assert connects(policies, caller, pod, LAUNCHER_PORT)
            assert not connects(policies, caller, pod, 8080)
            assert not connects(policies, caller, pod, LAUNCHER_PORT, "UDP")
        assert not any(connects(policies, each, pod, LAUNCHER_PORT) for each in STRANGERS)
        assert all(connects(policies, pod, *each) for each in NEEDED)
    assert all(connects(policies, *pair, 80) for pair in product(STRANGERS, repeat=2))


WORLD = {("one", "a"): "x", ("one", "b"): "x", ("one", "alone"): None}
A, B, ALONE = (Peer("one", {AGENT_LABEL: name}) for _, name in WORLD)
DEFAULT_DENIES = {
    "plain": PLAIN_POLICY.new("one", "deny", {"podSelector": {}, "policyTypes": ["Egress"]}),
    "no rules": CALICO_POLICY.new("one", "deny", {"selector": "all()", "types": ["Egress"]}),
    "a last rule": CALICO_POLICY.new(
        "one", "deny", {"order": 2000, "selector": "all()", "types": ["Egress"], "egress": [{"action": "Deny"}]}
    ),
}


@pytest.mark.parametrize("type_", POLICIES, ids=["calico", "plain"])
@pytest.mark.parametrize("deny", DEFAULT_DENIES.values(), ids=DEFAULT_DENIES)
def test_an_operators_default_deny_of_egress_holds(type_, deny):
    policies = [*policies_for(type_, WORLD), deny]
    assert not any(connects(policies, pod, *each) for pod in (A, ALONE) for each in NEEDED)


@pytest.mark.parametrize("type_", POLICIES, ids=["calico", "plain"])
def test_the_egress_policy_of_the_manual_opens_the_mesh_and_no_more(type_):
    text = re.findall(r"(?ms)^```yaml\n(.*?)^```", (ROOT / "docs/kubernetes.md").read_text())[-1]
    policies = [*policies_for(type_, WORLD), YAML(typ="safe").load(text.replace("shop", "one"))]
    assert [connects(policies, A, *each) for each in NEEDED[:5]] == [True, True, True, False, False]
    assert connects(policies, A, B, LAUNCHER_PORT)
    assert not connects(policies, ALONE, B, LAUNCHER_PORT)


@pytest.mark.parametrize("address", ["169.254.1.1", "fd00:ec2::1"])
def test_calico_closes_the_denied_networks_even_where_all_egress_is_allowed(address):
    allow = PLAIN_POLICY.new("one", "allow", {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]})
    ours = policies_for(CALICO_POLICY, WORLD)
    for policies, pod in product([ours, [*ours, allow]], [A, ALONE]):
        assert not connects(policies, pod, Peer(None, address=address), 80)


def test_denying_the_pods_own_network_leaves_the_mesh_working():
    policies = [Policies(CALICO_POLICY, "one", "ctxmesh", parse_networks("10.0.0.0/8")).egress()]
    assert [connects(policies, A, *each) for each in NEEDED[:4]] == [True, True, True, False]
    assert connects(policies, A, B, LAUNCHER_PORT)

"""The generated rules, evaluated for every pair of pods."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from apps.registry.mirror.objects import AGENT_LABEL, CALICO_POLICY, POLICIES
from apps.registry.mirror.policies import Policies
from apps.registry.specs.agent import LAUNCHER_PORT
from tests.support.network import Peer, connects
from tests.support.platform import ROOT


def pod_of(file):
    deployment = next(YAML(typ="safe").load_all(ROOT / "k8s" / file))
    return Peer(deployment["metadata"]["namespace"], deployment["spec"]["template"]["metadata"]["labels"])


WORKER, API = pod_of("worker.yaml"), pod_of("api.yaml")
STRANGERS = [API, Peer("one", {"app": "web"}), Peer("one", WORKER.labels), Peer(None, address="203.0.113.7")]
NEEDED = [
    (API, 8000, "TCP"),
    (Peer("kube-system", {"k8s-app": "kube-dns"}), 53, "UDP"),
    (Peer("kube-system", {"k8s-app": "kube-dns"}), 53, "TCP"),
    (Peer("models", {"app": "llm"}), 8081, "TCP"),
    (Peer(None, address="203.0.113.7"), 443, "TCP"),
    (Peer(None, address="2001:db8::7"), 443, "TCP"),
]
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
        policies = Policies(type_, namespace, "ctxmesh")
        found.append(policies.baseline())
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
        if type_ == CALICO_POLICY and home != other:
            unguarded = [each for each in policies if each["metadata"]["namespace"] == caller.namespace]
            assert not connects(unguarded, caller, callee, LAUNCHER_PORT)
    for pod, _ in pods:
        assert connects(policies, WORKER, pod, LAUNCHER_PORT)
        assert not connects(policies, WORKER, pod, 8080)
        assert not connects(policies, WORKER, pod, LAUNCHER_PORT, "UDP")
        assert not any(connects(policies, each, pod, LAUNCHER_PORT) for each in STRANGERS)
        assert all(connects(policies, pod, *each) for each in NEEDED)
    assert all(connects(policies, *pair, 80) for pair in product(STRANGERS, repeat=2))

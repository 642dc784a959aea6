"""One pass at a time, against a real API server and under the job's own account."""

import pytest

from apps.kubernetes import cluster, job
from apps.kubernetes.models import MirrorLedger
from apps.kubernetes.objects import (
    AGENT_LABEL,
    AUTOSCALER,
    CALICO_POLICY,
    DEPLOYMENT,
    OWNER_LABEL,
    PLAIN_POLICY,
    SERVICE,
    TIER,
    Type,
)
from apps.kubernetes.policies import BASELINE, EGRESS, Policies
from apps.kubernetes.scope import Scope
from apps.registry import resources
from apps.registry.models import rows_of
from ctxmesh.errors import Refusal
from ctxmesh.resources import conditions, kinds
from ctxmesh.resources.kinds import WORKFLOW
from tests.support.manifests import agent, manifest, registry, workflow
from tests.support.waiting import eventually

AGENTS, REGISTRIES, WORKFLOWS, TENANTS = map(Type.of, (kinds.AGENT, kinds.REGISTRY, WORKFLOW, kinds.TENANT))
IMAGE = "registry.example/agent:1"


def condition(live, name="Validated"):
    return conditions.find(live.get("status", {}), name)


def row(namespace, name, kind=kinds.AGENT):
    return rows_of(kind, namespace).filter(name=name).first()


def members(kube, namespace, registry, type_=CALICO_POLICY):
    return Policies(type_, namespace, "").members_in(kube.get(type_, namespace, f"ctxmesh-registry-{registry}"))


def test_a_resource_of_the_api_is_copied_with_its_status_and_pruned_when_it_goes(apply, sync, kube, namespace):
    apply(registry(), agent("a", description="first"))
    sync()
    apply(agent("a", registry=None))
    sync()

    copy = kube.get(AGENTS, namespace, "a")
    assert copy["spec"] == {"endpoint": "http://127.0.0.1:9/a"}
    assert copy["metadata"]["labels"] == {OWNER_LABEL: "ctxmesh"}
    assert copy["status"]["observedGeneration"] == copy["metadata"]["generation"] == 2
    assert condition(copy)["status"] == condition(copy, "Synced")["status"] == "True"
    assert "registry" not in copy["status"]
    assert condition(resources.render(row(namespace, "a")), "Synced")["observedGeneration"] == 2

    resources.delete(None, kinds.AGENT, namespace, "a")
    resources.delete(None, kinds.REGISTRY, namespace, "main")
    sync()
    assert kube.list(AGENTS, namespace) == kube.list(REGISTRIES, namespace) == {}
    assert kube.list(CALICO_POLICY, namespace).keys() == {BASELINE, EGRESS}


def test_an_object_of_kubectl_becomes_a_read_only_resource_and_goes_with_it(apply, sync, kube, namespace):
    kube.create(AGENTS, namespace, agent("a"))
    sync()
    with pytest.raises(Refusal, match="change it with kubectl"):
        apply(agent("a", description="from the API"))

    kube.patch(AGENTS, namespace, "a", {"spec": {"description": "from kubectl"}})
    sync()
    assert row(namespace, "a").spec["description"] == "from kubectl"
    assert condition(kube.get(AGENTS, namespace, "a"))["observedGeneration"] == 2

    kube.delete(AGENTS, namespace, "a")
    sync()
    assert row(namespace, "a") is None


def test_status_follows_what_a_resource_refers_to_across_both_sides(apply, sync, kube, namespace):
    kube.create(WORKFLOWS, namespace, workflow("flow", [{"name": "only", "agentRef": "a"}]))
    sync()
    assert condition(kube.get(WORKFLOWS, namespace, "flow"))["status"] == "False"
    apply(registry(), agent("a"))
    sync()
    live = kube.get(WORKFLOWS, namespace, "flow")
    assert condition(live)["status"] == "True"
    assert live["status"]["specHash"] == row(namespace, "flow", WORKFLOW).status["specHash"]


def test_the_registry_that_kubectl_created_first_keeps_a_shared_agent(sync, kube, namespace):
    for name in ("z-first", "a-second"):
        kube.create(REGISTRIES, namespace, manifest("AgentRegistry", name, None, {"memberSelector": {}}))
    kube.create(AGENTS, namespace, agent("a"))
    sync()
    assert kube.get(AGENTS, namespace, "a")["status"]["registry"] == "z-first"
    assert condition(kube.get(REGISTRIES, namespace, "a-second"))["reason"] == "MultiRegistryConflict"


def test_an_unchanged_world_causes_no_write_on_either_side(apply, sync, kube, namespace, django_assert_max_num_queries):
    respelled = {"requests": {"cpu": 0.5, "memory": "1024Mi"}}
    schema = {"const": 10**30, "description": "\x00 \ud800 😀", "default": None}
    apply(
        registry(),
        agent("a", image=IMAGE, resources=respelled, scaling={"max": 3}, runtime={"outputSchema": schema}),
        agent("both"),
    )
    for each in (agent("b", image=IMAGE), agent("both"), agent("bad", endpoint="ftp://nowhere")):
        kube.create(AGENTS, namespace, each)
    assert sync().problems.keys() == {("AgentDeployment", "both"), ("AgentDeployment", "bad")}

    before = kube.writes()
    with django_assert_max_num_queries(100) as queries:
        assert sync().changes == []
    assert kube.writes() == before
    assert {each["sql"].split()[0].lstrip("(") for each in queries} == {"SELECT"}


def test_losing_the_receipts_changes_no_object(apply, sync, kube, namespace):
    apply(registry(), agent("a", image=IMAGE, scaling={"max": 2}))
    sync()
    types = (AGENTS, DEPLOYMENT, SERVICE, AUTOSCALER, CALICO_POLICY)
    before = [kube.list(type_, namespace) for type_ in types]
    MirrorLedger.objects.all().delete()
    assert sync().changes
    assert [kube.list(type_, namespace) for type_ in types] == before


@pytest.mark.parametrize(
    ("type_", "name", "change"),
    [
        (AGENTS, "a", {"spec": {"image": "other", "external": True}}),
        (AGENTS, "a", {"metadata": {"labels": {"registry": "other", "added": "x"}}}),
        (DEPLOYMENT, "a", {"spec": {"replicas": 7, "template": {"spec": {"hostNetwork": True}}}}),
        (SERVICE, "a", {"spec": {"type": "NodePort", "ports": [{"port": 8080}]}}),
        (CALICO_POLICY, "ctxmesh-registry-main", {"spec": {"ingress": [{"action": "Allow"}], "order": 1}}),
        (CALICO_POLICY, BASELINE, {"spec": {"serviceAccountSelector": "has(nothing)"}}),
        (CALICO_POLICY, BASELINE, None),
        (CALICO_POLICY, EGRESS, {"spec": {"egress": [{"action": "Allow"}]}}),
        (AGENTS, "a", None),
    ],
)
def test_drift_is_undone_also_where_it_adds_a_field(apply, sync, kube, namespace, type_, name, change):
    apply(registry(), agent("a", image=IMAGE))
    sync()
    before = kube.get(type_, namespace, name)
    kube.patch(type_, namespace, name, change) if change else kube.delete(type_, namespace, name)
    assert sync().problems == {}
    after = kube.get(type_, namespace, name)
    assert (after["spec"], after["metadata"]["labels"]) == (before["spec"], before["metadata"]["labels"])


def test_a_name_claimed_from_both_sides_is_reported_on_both_and_changes_neither(apply, sync, kube, namespace):
    apply(agent("a", description="API"))
    kube.create(AGENTS, namespace, agent("a", description="kubectl"))
    sync()
    live = kube.get(AGENTS, namespace, "a")
    assert (live["spec"]["description"], row(namespace, "a").spec["description"]) == ("kubectl", "API")
    assert condition(live)["reason"] == row(namespace, "a").sync["reason"] == "NameConflict"

    resources.delete(None, kinds.AGENT, namespace, "a")
    sync()
    assert row(namespace, "a").spec["description"] == "kubectl"
    assert condition(kube.get(AGENTS, namespace, "a"))["status"] == "True"


def test_a_copy_that_is_exported_renamed_and_applied_belongs_to_kubectl(apply, sync, kube, namespace):
    apply(agent("a"))
    sync()
    exported = kube.get(AGENTS, namespace, "a")
    exported["metadata"] |= {"name": "b", "resourceVersion": "", "uid": ""}
    kube.create(AGENTS, namespace, exported)
    sync()
    assert (row(namespace, "b").origin, row(namespace, "b").labels) == ("kubernetes", {"registry": "main"})


def test_a_malformed_object_stops_nothing_else_and_leaves_its_last_version_in_force(sync, kube, namespace):
    kube.create(AGENTS, namespace, agent("a"))
    kube.create(REGISTRIES, namespace, registry())
    sync()
    kube.patch(AGENTS, namespace, "a", {"spec": {"image": IMAGE}})
    kube.patch(REGISTRIES, namespace, "main", {"spec": {"registryId": "renamed"}})
    kube.create(AGENTS, namespace, agent("fine"))
    sync()

    fault = condition(kube.get(AGENTS, namespace, "a"))
    assert (fault["status"], fault["reason"], fault["observedGeneration"]) == ("False", "Malformed", 2)
    assert "exactly one of endpoint, image and model" in fault["message"]
    assert "image" not in row(namespace, "a").spec
    assert "is immutable" in condition(kube.get(REGISTRIES, namespace, "main"))["message"]
    assert members(kube, namespace, "main") == {"a", "fine"}


def test_an_object_that_was_deleted_and_created_again_is_a_new_resource(sync, kube, namespace):
    kube.create(REGISTRIES, namespace, registry())
    sync()
    kube.delete(REGISTRIES, namespace, "main")
    kube.create(REGISTRIES, namespace, registry(registryId="renamed"))
    assert sync().problems == {}
    assert row(namespace, "main", kinds.REGISTRY).spec["registryId"] == "renamed"


def test_a_missing_namespace_is_reported_and_an_unmanaged_one_is_left_alone(apply, sync, kube, namespace, settings):
    missing, unmanaged = f"a-{namespace}", f"b-{namespace}"
    settings.KUBE_NAMESPACES = [missing, namespace]
    kube.create_namespace(unmanaged)
    kube.create(AGENTS, unmanaged, agent("theirs"))
    apply(*(agent("a", image=IMAGE, namespace=each) for each in (missing, unmanaged, namespace)))
    sync()
    assert [row(each, "a").sync.get("reason") for each in (missing, unmanaged, namespace)] == [
        "NamespaceMissing",
        None,
        "Synced",
    ]
    assert row(unmanaged, "theirs") is None
    assert [each for each in kube.writes() if each.get("namespace") == unmanaged] == []

    kube.create_namespace(missing)
    assert sync(missing).problems == {}


def test_a_tenant_is_mirrored_if_it_lists_a_managed_namespace(apply, sync, kube, namespace):
    def tenant(name, *namespaces):
        return manifest("Tenant", f"{name}-{namespace}", None, {"namespaces": list(namespaces)})

    apply(tenant("api", namespace), tenant("api-elsewhere", "elsewhere"))
    kube.create(TENANTS, "", tenant("kubectl", namespace))
    kube.create(TENANTS, "", tenant("kubectl-elsewhere", "elsewhere"))
    sync()
    reasons = {name: condition(each).get("reason") for name, each in kube.list(TENANTS, "").items()}
    assert reasons == {
        f"api-{namespace}": "Validated",
        f"kubectl-{namespace}": "MultiTenantConflict",
        f"kubectl-elsewhere-{namespace}": None,
    }
    kube.api.delete(TENANTS.path(""))


def test_an_image_agent_gets_pods_that_pass_the_restricted_standard_and_a_url(apply, sync, kube, namespace):
    env = [{"name": "A", "value": "1"}, {"name": "A", "value": "$5 $(HOME) $$"}]
    apply(agent("a", image=IMAGE, port=9000, env=env, envSecretRef="keys"), agent("1st", image=IMAGE))
    assert sync().problems == {}

    pod = kube.get(DEPLOYMENT, namespace, "a")["spec"]["template"]
    [container], [launcher] = pod["spec"]["initContainers"], pod["spec"]["containers"]
    assert pod["metadata"]["labels"] == {AGENT_LABEL: "a"}
    assert container["env"] == [{"name": "A", "value": "$5 $$(HOME) $$$"}]
    assert container["envFrom"] == [{"secretRef": {"name": "ctxmesh-env-keys"}}]
    assert "http://127.0.0.1:9000" in launcher["args"]
    [port] = kube.get(SERVICE, namespace, "a")["spec"]["ports"]
    assert port["targetPort"] == launcher["ports"][0]["containerPort"]
    url = f"http://a.{namespace}.svc:{port['port']}"
    assert kube.get(AGENTS, namespace, "a")["status"]["url"] == row(namespace, "a").status["url"] == url
    assert row(namespace, "1st").status["url"].split("//")[1].split(".")[0] in kube.list(SERVICE, namespace)

    kube.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    kube.kubectl("create", "serviceaccount", "default", "-n", namespace)
    kube.create(Type("v1", "Pod", "pods"), namespace, {**pod, "metadata": {"name": "a"}})

    apply(agent("a"))
    sync()
    assert kube.get(DEPLOYMENT, namespace, "a") is kube.get(SERVICE, namespace, "a") is None
    assert "url" not in row(namespace, "a").status


@pytest.mark.parametrize(
    "spec",
    [
        {"serviceAccountName": "other"},
        {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "other", "key": "a"}}}]},
        {"envSecretRef": "../other"},
        {"secretRef": "other"},
        {"protocol": "a2a"},
    ],
)
def test_a_manifest_cannot_ask_for_more_than_its_container(apply, spec):
    with pytest.raises(Refusal, match="malformed"):
        apply(agent("a", image=IMAGE, **spec))


def test_an_agent_that_a_newer_version_wrote_keeps_its_pods_and_stops_no_other(apply, sync, kube, namespace):
    apply(agent("a", image=IMAGE))
    sync()
    url = row(namespace, "a").status["url"]
    rows_of(kinds.AGENT, namespace).update(spec={"image": IMAGE, "newer": True})
    apply(agent("b", image=IMAGE))

    assert {key: each.reason for key, each in sync().problems.items()} == {("AgentDeployment", "a"): "Unreadable"}
    assert kube.list(DEPLOYMENT, namespace).keys() == kube.list(AGENTS, namespace).keys() == {"a", "b"}
    assert row(namespace, "a").status["url"] == url


def test_an_image_on_the_launchers_port_is_unsound(apply):
    [stored] = apply(agent("a", image=IMAGE, port=2998))
    assert conditions.fault_in(stored.status) == "spec.port: the launcher in the agent's pod uses the port 2998"


def test_an_autoscaler_exists_only_for_a_range_and_its_choice_is_kept(apply, sync, kube, namespace):
    apply(agent("a", image=IMAGE, scaling={"min": 2, "max": 5}))
    sync()
    scaler = kube.get(AUTOSCALER, namespace, "a")["spec"]
    assert (scaler["minReplicas"], scaler["maxReplicas"]) == (2, 5)

    kube.patch(DEPLOYMENT, namespace, "a", {"spec": {"replicas": 4}})
    kube.kubectl("rollout", "restart", "deployment/a", "-n", namespace)
    restarted = kube.get(DEPLOYMENT, namespace, "a")["spec"]
    sync()
    assert kube.get(DEPLOYMENT, namespace, "a")["spec"] == restarted

    apply(agent("a", image=IMAGE, scaling={"min": 2, "max": 2}))
    sync()
    assert kube.get(DEPLOYMENT, namespace, "a")["spec"]["replicas"] == 2
    assert kube.list(AUTOSCALER, namespace) == {}


@pytest.mark.parametrize("scaling", [{"min": 0}, {"min": 0, "max": 1}, {"min": 0, "max": 3}])
def test_a_minimum_of_zero_keeps_one_pod(apply, sync, kube, namespace, scaling):
    apply(agent("a", image=IMAGE, scaling=scaling))
    sync()
    assert kube.get(DEPLOYMENT, namespace, "a")["spec"]["replicas"] == 1
    kube.patch(DEPLOYMENT, namespace, "a", {"spec": {"replicas": 0}})
    assert sync().problems == {}
    assert kube.get(DEPLOYMENT, namespace, "a")["spec"]["replicas"] == 1


@pytest.mark.parametrize("timeout", [1, 300, 30 * 24 * 3600])
def test_a_pod_has_time_for_its_longest_call_and_stops_its_agent_last(apply, sync, kube, namespace, timeout):
    apply(agent("a", image=IMAGE, timeoutSeconds=timeout))
    assert sync().problems == {}
    pod = kube.get(DEPLOYMENT, namespace, "a")["spec"]["template"]["spec"]
    [sidecar], [launcher] = pod["initContainers"], pod["containers"]
    assert (sidecar["image"], sidecar["restartPolicy"]) == (IMAGE, "Always")
    assert launcher["args"][-2:] == ["--grace", str(timeout)]
    assert pod["terminationGracePeriodSeconds"] > launcher["lifecycle"]["preStop"]["sleep"]["seconds"] + timeout


def test_an_agent_takes_over_nothing_that_already_has_its_name(apply, sync, kube, namespace):
    kube.kubectl("create", "service", "clusterip", "database", "--tcp=5432", "-n", namespace)
    kube.kubectl("create", "deployment", "shop", "--image=shop", "-n", namespace)
    before = kube.get(SERVICE, namespace, "database"), kube.get(DEPLOYMENT, namespace, "shop")
    apply(agent("database", image=IMAGE), agent("shop", image=IMAGE, scaling={"max": 9}))
    sync()
    for name in ("database", "shop"):
        assert row(namespace, name).sync["reason"] == "NameConflict"
        assert "url" not in row(namespace, name).status
        resources.delete(None, kinds.AGENT, namespace, name)
    assert kube.list(AUTOSCALER, namespace) == {}
    sync()
    assert (kube.get(SERVICE, namespace, "database"), kube.get(DEPLOYMENT, namespace, "shop")) == before


def test_a_workload_that_the_cluster_refuses_is_reported_on_its_agent(apply, sync, kube, namespace):
    apply(
        agent("greedy", image=IMAGE, resources={"requests": {"cpu": 2}, "limits": {"cpu": 1}}), agent("a", image=IMAGE)
    )
    assert sync().problems.keys() == {("AgentDeployment", "greedy")}
    assert "less than or equal to cpu limit" in condition(kube.get(AGENTS, namespace, "greedy"), "Synced")["message"]


def test_policies_are_written_before_pods_and_an_agent_leaves_before_it_joins(apply, sync, kube, namespace):
    apply(registry("x"), registry("y"), agent("a", image=IMAGE, registry="x"), agent("b", registry="y"))
    sync()
    order = [each["resource"] for each in kube.writes() if each.get("namespace") == namespace]
    assert order[:5] == ["networkpolicies"] * 4 + ["deployments"]

    since = kube.api.get(CALICO_POLICY.path(namespace)).json()["metadata"]["resourceVersion"]
    apply(agent("a", image=IMAGE, registry="y"), agent("b", registry="x"))
    sync()
    events, named = cluster.Cluster().events(CALICO_POLICY, namespace, since), {"x": {"a"}, "y": {"b"}}
    while named != {"x": {"b"}, "y": {"a"}}:
        _, live = next(events)
        named[live["metadata"]["name"][-1]] = Policies(CALICO_POLICY, namespace, "").members_in(live)
        assert not named["x"] & named["y"]


def test_no_pod_is_started_while_the_baseline_policy_cannot_be_written(apply, sync, kube, namespace):
    theirs = {"apiVersion": "projectcalico.org/v3", "kind": "NetworkPolicy", "metadata": {"name": BASELINE}, "spec": {}}
    kube.create(CALICO_POLICY, namespace, theirs)
    apply(agent("a", image=IMAGE))
    sync()
    assert kube.list(DEPLOYMENT, namespace) == {}
    assert BASELINE in row(namespace, "a").sync["message"]


def test_plain_policies_serve_until_calico_is_installed(apply, sync, kube, namespace):
    apply(registry(), registry("empty"), agent("a"))
    kube.kubectl("delete", "crd", "networkpolicies.projectcalico.org")
    try:
        report = sync()
    finally:
        kube.install_calico()
    assert (report.problems, report.unread) == ({}, {})
    assert members(kube, namespace, "main", PLAIN_POLICY) == {"a"}

    sync()
    assert members(kube, namespace, "main") == {"a"}
    assert kube.list(PLAIN_POLICY, namespace) == {}


def test_a_calico_with_no_tiers_gets_no_egress_policy_until_it_has_them(apply, sync, kube, namespace):
    apply(agent("a", image=IMAGE))
    kube.kubectl("delete", "crd", "tiers.projectcalico.org")
    try:
        eventually(lambda: not cluster.Cluster().serves(TIER))
        report = sync()
    finally:
        kube.install_calico()
    assert (report.problems, report.unread) == ({}, {})
    assert kube.list(CALICO_POLICY, namespace).keys() == {BASELINE}

    sync()
    egress = kube.get(CALICO_POLICY, namespace, EGRESS)["spec"]
    assert kube.get(TIER, "", egress["tier"])
    assert any("169.254.0.0/16" in rule.get("destination", {}).get("nets", []) for rule in egress["egress"])


def test_policies_that_calico_renamed_are_still_kept_up_to_date_and_pruned(apply, sync, kube, namespace):
    apply(registry(), agent("a"))
    sync()
    for name in (BASELINE, "ctxmesh-registry-main"):
        live = kube.get(CALICO_POLICY, namespace, name)
        kube.delete(CALICO_POLICY, namespace, name)
        live["metadata"] |= {"name": f"default.{name}", "resourceVersion": "", "uid": ""}
        kube.create(CALICO_POLICY, namespace, live)

    apply(agent("b", image=IMAGE))
    assert sync().problems == {}
    assert kube.get(CALICO_POLICY, namespace, "default.ctxmesh-registry-main")["spec"]["selector"].endswith("'b'}")
    assert kube.get(DEPLOYMENT, namespace, "b")
    assert sync().changes == []

    resources.delete(None, kinds.REGISTRY, namespace, "main")
    sync()
    assert kube.list(CALICO_POLICY, namespace).keys() == {f"default.{BASELINE}", EGRESS}


def test_a_star_covers_the_namespaces_that_either_side_knows(apply, kube, namespace, settings, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", kube.sync_config)
    settings.KUBE_NAMESPACES = ["*"]
    kube.create(AGENTS, namespace, agent("a"))
    apply(agent("a", namespace="only-stored"))
    assert {namespace, "only-stored", ""} <= job.namespaces(cluster.Cluster(), Scope.from_settings())

"""What a pass does when the cluster, a part of it, or the database is not the one that it was."""

import pytest

from apps.kubernetes import identity, job
from apps.kubernetes.cluster import Cluster
from apps.kubernetes.identity import WrongCluster
from apps.kubernetes.models import MirrorCluster, MirrorLedger
from apps.kubernetes.objects import CALICO_POLICY, DEFINITION, DEPLOYMENT, NAMESPACE, SERVICE, Type
from apps.kubernetes.scope import Scope
from apps.registry import resources
from apps.registry.models import model_of, rows_of
from ctxmesh.resources import kinds
from tests.support.manifests import agent, registry
from tests.support.platform import ROOT
from tests.support.proxy import meddling
from tests.support.waiting import eventually

AGENTS, REGISTRIES = Type.of(kinds.AGENT), Type.of(kinds.REGISTRY)
TYPES = (AGENTS, REGISTRIES, DEPLOYMENT, SERVICE, CALICO_POLICY)


@pytest.fixture
def mirrored(apply, sync, kube, namespace):
    """A registry and an `image` agent from the API, and an agent from kubectl, after a pass."""
    apply(registry(), agent("api", image="agent:1"))
    kube.create(AGENTS, namespace, agent("kubectl"))
    assert sync().problems == {}


def urls(namespace):
    return {row.name: row.status.get("url") for row in rows_of(kinds.AGENT, namespace)}


def rows(namespace):
    return [list(rows_of(kind, namespace).order_by("name").values()) for kind in (kinds.AGENT, kinds.REGISTRY)]


def objects(kube, namespace):
    return [kube.list(type_, namespace) for type_ in TYPES]


def empty(kube, namespace):
    for type_ in TYPES:
        for name in kube.list(type_, namespace):
            kube.delete(type_, namespace, name)


def cluster_id(kube):
    return kube.get(NAMESPACE, "", "kube-system")["metadata"]["uid"]


def prune():
    job.sync(Scope.from_settings(), prune_orphans=True)


def forget_the_cluster(namespace):
    """Leaves the database as version 0.1.0 wrote it."""
    MirrorCluster.objects.all().delete()
    MirrorLedger.objects.update(uids=[])
    for row in rows_of(kinds.AGENT, namespace):
        row.sync.pop("home", None)
        row.save()


def test_another_cluster_is_refused_until_it_is_adopted_by_its_id(mirrored, sync, kube, namespace):
    MirrorCluster.objects.update(uid="the-first")
    empty(kube, namespace)
    before = rows(namespace), kube.writes()
    with pytest.raises(WrongCluster, match=f"mirrored to the cluster the-first.*--adopt {cluster_id(kube)}"):
        prune()
    with pytest.raises(WrongCluster, match="not a-third"):
        identity.adopt(Cluster(), "a-third")
    assert (rows(namespace), kube.writes()) == before

    identity.adopt(Cluster(), cluster_id(kube))
    sync()
    assert kube.get(DEPLOYMENT, namespace, "api")


def test_the_command_exits_with_1_on_another_cluster_also_while_it_watches(kube, platform, watch, namespace):
    other = kube.get(NAMESPACE, "", namespace)["metadata"]["uid"]
    env = {"CTXMESH_KUBE_NAMESPACES": namespace, "KUBECONFIG": kube.sync_config}
    assert platform.cli("sync_policies", "--adopt", cluster_id(kube), "--prune", env=env).returncode == 0

    def pose_as_another(method, url):
        return NAMESPACE.path("", namespace) if url.endswith("/kube-system") else None

    with meddling(kube, pose_as_another) as config:
        watcher = watch(KUBECONFIG=config)
        done = platform.cli("sync_policies", env=env | {"KUBECONFIG": config})
        assert (done.returncode, watcher.wait(60)) == (1, 1)
    for said in (done.stderr, watcher.output()):
        assert f"--adopt {other}" in said
        assert "Traceback" not in said


@pytest.mark.parametrize("only", ["api", "kubectl"])
def test_a_database_that_remembers_no_cluster_knows_its_own_by_its_objects(apply, sync, kube, namespace, only):
    apply(agent("a")) if only == "api" else kube.create(AGENTS, namespace, agent("a"))
    sync()
    forget_the_cluster(namespace)
    assert sync().problems == {}
    assert MirrorCluster.objects.get().uid == cluster_id(kube)

    resources.delete(None, kinds.AGENT, namespace, "a") if only == "api" else kube.delete(AGENTS, namespace, "a")
    sync()
    assert urls(namespace) == kube.list(AGENTS, namespace) == {}


def test_a_database_that_remembers_no_cluster_refuses_one_with_only_the_same_names(mirrored, sync, kube, namespace):
    forget_the_cluster(namespace)
    copy = kube.get(AGENTS, namespace, "api")
    empty(kube, namespace)
    kube.create(AGENTS, namespace, agent("kubectl"))
    kube.create(AGENTS, namespace, copy | {"metadata": copy["metadata"] | {"resourceVersion": "", "uid": ""}})
    before = rows(namespace), kube.writes()
    with pytest.raises(WrongCluster, match="holds none of the objects"):
        sync()
    assert (rows(namespace), kube.writes()) == before
    assert not MirrorCluster.objects.exists()


def test_an_empty_database_is_refused_and_once_adopted_deletes_only_when_asked(
    mirrored, sync, kube, namespace, settings
):
    for model in (model_of(kinds.AGENT), model_of(kinds.REGISTRY), MirrorLedger, MirrorCluster):
        model.objects.all().delete()
    before = objects(kube, namespace)
    for settings.KUBE_NAMESPACES in (["*"], [namespace]):
        with pytest.raises(WrongCluster, match="written from another database"):
            sync()
    assert objects(kube, namespace) == before

    identity.adopt(Cluster(), cluster_id(kube))
    for _ in range(2):
        report = sync()
        assert list(map(set, objects(kube, namespace))) == list(map(set, before))
        assert (report.problems["Deployment", "api"].reason, report.should_retry) == ("Orphaned", False)

    prune()
    assert kube.list(AGENTS, namespace).keys() == {"kubectl"}
    assert kube.list(DEPLOYMENT, namespace) == kube.list(REGISTRIES, namespace) == {}


def test_a_namespace_that_is_ending_missing_or_new_deletes_nothing_unasked(mirrored, sync, kube, namespace):
    before = urls(namespace)
    assert before["api"]

    def assert_all_is_kept():
        assert sync().problems["AgentDeployment", "kubectl"].reason == "Orphaned"
        assert urls(namespace) == before

    kube.delete(NAMESPACE, "", namespace)
    empty(kube, namespace)  # as the namespace controller would
    assert_all_is_kept()

    ending = kube.get(NAMESPACE, "", namespace)
    kube.api.put(f"{NAMESPACE.path('', namespace)}/finalize", json=ending | {"spec": {"finalizers": []}})
    assert kube.get(NAMESPACE, "", namespace) is None
    assert_all_is_kept()

    kube.create_namespace(namespace)
    eventually(lambda: sync().problems.keys() == {("AgentDeployment", "kubectl")})
    assert_all_is_kept()
    prune()
    assert urls(namespace) == {"api": before["api"]}


def test_definitions_that_were_installed_anew_delete_nothing_unasked(apply, sync, kube, namespace):
    def stored():
        return dict(rows_of(kinds.REGISTRY, namespace).values_list("name", "uid"))

    for name in ("applied-again", "left-out"):
        kube.create(REGISTRIES, namespace, registry(name))
    sync()
    before = stored()
    kube.kubectl("delete", DEFINITION.plural, "agentregistries.agents.ctxmesh.ai")
    kube.kubectl("apply", "--server-side", "-f", ROOT / "k8s/crds/agentregistries.yaml")
    eventually(lambda: kube.api.get(REGISTRIES.path(namespace)).is_success)
    kube.create(REGISTRIES, namespace, registry("applied-again"))
    assert {key: each.reason for key, each in sync().problems.items()} == {("AgentRegistry", "left-out"): "Orphaned"}
    assert stored() == before

    kube.delete(REGISTRIES, namespace, "applied-again")
    sync()
    assert stored().keys() == {"left-out"}


@pytest.mark.parametrize("type_", [NAMESPACE, DEFINITION], ids=lambda each: each.plural)
def test_nothing_is_deleted_while_its_home_cannot_be_read(mirrored, sync, kube, namespace, monkeypatch, type_):
    before = urls(namespace)
    kube.delete(AGENTS, namespace, "kubectl")
    paths = (NAMESPACE.path("", namespace), DEFINITION.path("", "agentdeployments.agents.ctxmesh.ai"))
    with (
        monkeypatch.context() as patch,
        meddling(kube, lambda _, url: 500 if url in paths and type_.plural in url else None) as config,
    ):
        patch.setenv("KUBECONFIG", config)
        assert sync().unread.keys() == {type_}
    assert urls(namespace) == before
    sync()
    assert "kubectl" not in urls(namespace)

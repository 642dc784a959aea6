"""The manifests in k8s/, the Compose file, and what docs/deploying.md says of them."""

import json
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import click
import pytest
from django.core.management import get_commands, load_command_class
from ruamel.yaml import YAML

from apps.devtools.stack.ports import HOST, free_port
from apps.kubernetes.objects import DEPLOYMENT, SERVICE, TIER, Type
from apps.kubernetes.scope import Scope
from apps.kubernetes.workloads import Workloads
from ctxmesh.cli.main import COMMANDS, main
from ctxmesh.resources import kinds
from ctxmesh.specs.agent import AgentSpec
from tests.support.manifests import agent, registry
from tests.support.platform import ROOT
from tests.support.waiting import eventually

PAGE = (ROOT / "docs/deploying.md").read_text()


def containers(documents):
    pods = [each["spec"]["template"]["spec"] for each in documents if each["kind"] in ("Deployment", "Job")]
    return [container for pod in pods for container in [*pod.get("initContainers", []), *pod["containers"]]]


@pytest.fixture(scope="module")
def base(kubernetes):
    return list(YAML(typ="safe").load_all(kubernetes.kubectl("kustomize", ROOT / "k8s").stdout))


def test_all_of_it_passes_a_server_side_dry_run_with_no_warning(kubernetes):
    for source in (["-k", ROOT / "k8s"], ["-f", ROOT / "k8s/examples"]):
        kubernetes.kubectl("apply", "--server-side", "--dry-run=server", "--warnings-as-errors", *source)
    listed = YAML(typ="safe").load(ROOT / "k8s/kustomization.yaml")["resources"]
    files = {str(each.relative_to(ROOT / "k8s")) for each in (ROOT / "k8s").rglob("*.yaml")}
    assert files - set(listed) == {"kustomization.yaml", "examples/worker-autoscaler.yaml"}


def test_the_overlay_of_the_manual_gives_launchers_the_platforms_image(kubernetes, tmp_path):
    shutil.copytree(ROOT / "k8s", tmp_path / "k8s")
    (tmp_path / "production").mkdir()
    (tmp_path / "production/kustomization.yaml").write_text(re.search(r"(?ms)^```yaml\n(.*?)^```", PAGE)[1])
    built = kubernetes.kubectl("kustomize", tmp_path / "production").stdout
    assert set(re.findall(r"\S*ctxmesh:\d\S*", built)) == {"registry.example/ctxmesh:0.1.0"}
    [worker] = [each for each in containers(YAML(typ="safe").load_all(built)) if each["name"] == "worker"]
    assert {each["mountPath"] for each in worker["volumeMounts"]} == {"/tmp", "/run/secrets/ctxmesh/shop"}


def test_kustomize_renames_nothing_that_the_sync_jobs_roles_name(base):
    def rules(documents):
        return {each["metadata"]["name"]: each["rules"] for each in documents if each["kind"] == "ClusterRole"}

    assert rules(base) == rules(YAML(typ="safe").load_all(ROOT / "k8s/sync-access.yaml"))


def test_an_overlays_image_changes_no_other_value(kubernetes, tmp_path):
    shutil.copytree(ROOT / "k8s", tmp_path / "k8s")
    env = [{"name": "OTEL_SERVICE_NAME", "value": "ctxmesh"}, {"name": "PEER", "value": "ctxmesh:8000"}]
    patch = [{"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": each} for each in env]
    overlay = {
        "resources": ["k8s"],
        "images": [{"name": "ctxmesh", "newName": "registry.example/ctxmesh", "newTag": "2"}],
        "patches": [{"target": {"kind": "Deployment", "name": "ctxmesh-sync"}, "patch": json.dumps(patch)}],
    }
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    built = YAML(typ="safe").load_all(kubernetes.kubectl("kustomize", tmp_path).stdout)
    [pod] = [
        each["spec"]["template"]
        for each in built
        if (each["kind"], each["metadata"]["name"]) == ("Deployment", "ctxmesh-sync")
    ]
    source, launcher, _, *added = pod["spec"]["containers"][0]["env"]
    assert added == env
    assert launcher == {"name": "CTXMESH_KUBE_LAUNCHER_IMAGE", "value": f"$({source['name']})"}
    annotation = source["valueFrom"]["fieldRef"]["fieldPath"].split("'")[1]
    assert pod["metadata"]["annotations"][annotation] == "registry.example/ctxmesh:2"


@pytest.mark.parametrize(
    ("agent_listens", "status", "is_ready"), [(True, 200, True), (True, 503, False), (False, 200, False)]
)
def test_a_pod_is_ready_when_its_launcher_is_and_its_agent_listens_on_loopback(agent_listens, status, is_ready):
    class Launcher(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(status if self.path == "/readyz" else 404)
            self.end_headers()

    with ThreadingHTTPServer((HOST, 0), Launcher) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        spec = AgentSpec(image="a", port=server.server_port if agent_listens else free_port())
        _, launcher = containers([Workloads("shop", "launcher", "http://api").of_agent("a", spec)[DEPLOYMENT]])
        _, *arguments, _ = launcher["readinessProbe"]["exec"]["command"]
        done = subprocess.run([sys.executable, *arguments, str(server.server_port)], capture_output=True)
        server.shutdown()
    assert (done.returncode == 0) == is_ready


def test_every_container_is_given_a_command_line_that_ctxmesh_takes(base):
    pod = Scope.from_settings().workloads("shop").of_agent("a", AgentSpec(image="a"))[DEPLOYMENT]
    launcher = containers([pod])[1]
    services = YAML(typ="safe").load(ROOT / "compose.yaml")["services"].values()
    lines = [
        *(each["args"] for each in containers(base)),
        *(each["command"] for each in services if "build" in each),
        [*launcher["command"][1:], *launcher["args"]],
    ]
    assert {name for name, *_ in lines} == {"serve", "worker", "migrate", "sync_policies", "launcher"}
    assert not any("0.0.0.0" in each for line in lines for each in line)  # it serves IPv4 only
    for name, *arguments in lines:
        if name in COMMANDS:
            main.get_command(click.Context(main), name).make_context(name, arguments)
        else:
            load_command_class(get_commands()[name], name).create_parser("ctxmesh", name).parse_args(arguments)


def test_launchers_find_the_api_and_the_platform_has_time_to_drain(base, settings):
    named = {(each["kind"], each["metadata"]["name"]): each["spec"] for each in base if "spec" in each}
    assert (
        f"http://ctxmesh-api.ctxmesh.svc:{named['Service', 'ctxmesh-api']['ports'][0]['port']}"
        == settings.KUBE_PLATFORM_URL
    )
    worker = named["Deployment", "ctxmesh-worker"]["template"]["spec"]
    assert worker["terminationGracePeriodSeconds"] >= settings.GRACE_SECONDS + 10
    api = named["Deployment", "ctxmesh-api"]["template"]["spec"]
    assert api["terminationGracePeriodSeconds"] >= AgentSpec(image="a").timeout_seconds + 10


def test_the_sync_job_can_read_no_secret_and_write_only_its_own_harmless_objects(kube, namespace):
    job = kube.client(kube.sync_token)
    for plural in ("secrets", "pods", "serviceaccounts", "configmaps"):
        assert job.get(f"/api/v1/namespaces/{namespace}/{plural}").status_code == 403

    kube.create(Type.of(kinds.AGENT), namespace, agent("theirs"))
    assert "labelled as its own" in job.delete(Type.of(kinds.AGENT).path(namespace, "theirs")).text

    def refusal(type_, change):
        body = Workloads(namespace, "launcher", "http://api").of_agent("a", AgentSpec(image="a"))[type_]
        change(body["spec"]["template"]["spec"] if type_ == DEPLOYMENT else body["spec"])
        return job.post(type_.path(namespace), json=body, params={"dryRun": "All"}).json().get("message")

    assert refusal(DEPLOYMENT, lambda pod: None) is None
    for change in (
        {"serviceAccountName": "other"},
        {"automountServiceAccountToken": True},
        {"volumes": [{"name": "tmp", "secret": {"secretName": "other"}}]},
        {"hostPID": True},
    ):
        assert "An agent's pod gets no" in refusal(DEPLOYMENT, lambda pod, change=change: pod.update(change))
    for change in (
        {"envFrom": [{"secretRef": {"name": "other"}}]},
        {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "other", "key": "a"}}}]},
        {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"add": ["NET_ADMIN"]}}},
    ):
        for key in ("containers", "initContainers"):
            said = refusal(DEPLOYMENT, lambda pod, key=key, change=change: pod[key][0].update(change))
            assert "An agent's pod gets no" in said
    assert "no tier but its own" in job.post(TIER.path(""), json=TIER.new("", "other", {})).text
    assert "stays inside the cluster" in refusal(SERVICE, lambda spec: spec.update(type="NodePort"))


def test_the_sync_job_works_with_its_role_bound_in_one_namespace_only(apply, sync, kube, namespace):
    job = kube.client(kube.sync_token)
    kube.kubectl(*re.search(r"kubectl (create rolebinding .*)", PAGE)[1].replace("shop", namespace).split())
    kube.kubectl("delete", "clusterrolebinding", "ctxmesh-sync")
    try:
        eventually(lambda: job.get(DEPLOYMENT.path("")).status_code == 403)
        apply(registry(), agent("a", image="agent:1", scaling={"max": 2}))
        report = sync()
    finally:
        kube.kubectl("apply", "--server-side", "-f", ROOT / "k8s/sync-access.yaml")
        eventually(lambda: job.get(DEPLOYMENT.path("")).status_code == 200)
    assert (report.problems, report.unread) == ({}, {})
    assert kube.get(DEPLOYMENT, namespace, "a")


def test_a_launcher_has_the_limits_of_the_platform(monkeypatch):
    monkeypatch.setenv("CTXMESH_MAX_PAYLOAD_BYTES", "8388608")
    _, launcher = containers(
        [Workloads("shop", "launcher", "http://api").of_agent("a", AgentSpec(image="a"))[DEPLOYMENT]]
    )
    assert launcher["env"] == [{"name": "CTXMESH_MAX_PAYLOAD_BYTES", "value": "8388608"}]

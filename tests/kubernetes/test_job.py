"""`sync_policies` as operators run it, beside a whole platform."""

import re
import signal
import socket
import threading

import httpx
import pytest
from celery import Celery
from ruamel.yaml import YAML

from apps.devtools.stack.ports import free_port
from apps.kubernetes.objects import CALICO_POLICY, Type
from ctxmesh.resources import conditions, kinds
from tests.support.manifests import agent, registry
from tests.support.platform import ROOT
from tests.support.proxy import meddling
from tests.support.waiting import eventually

AGENTS = Type.of(kinds.AGENT)
WORKFLOW, IMAGE_AGENT, _ = re.findall(r"(?ms)^```yaml\n(.*?)^```", (ROOT / "docs/kubernetes.md").read_text())


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def is_synced(kube, namespace, name):
    live = kube.get(AGENTS, namespace, name) or {}
    return conditions.find(live.get("status", {}), "Synced").get("status") == "True"


def test_a_workflow_from_kubectl_validates_and_runs_and_a_broken_one_names_its_fault(kube, watch, sdk, agents):
    def kubectl(*arguments, **options):
        return kube.kubectl("-n", sdk.namespace, *arguments, **options).stdout

    def validated(field):
        return kubectl(
            "get", "workflow", "returns", "-o", f'jsonpath={{.status.conditions[?(@.type=="Validated")].{field}}}'
        )

    port = free_port()
    job = watch("--health-port", str(port))
    handlers = {"sorter": lambda call: {"output": {"wish": "refund"}}, "refunder": lambda call: {"output": call.input}}
    members = [agent(name, agents.add(name, each), registry="helpdesk") for name, each in handlers.items()]
    sdk.apply([registry("helpdesk"), *members, agent("replier", registry="helpdesk")])
    kubectl("apply", "-f-", input=WORKFLOW)
    kubectl("wait", "workflow/returns", "--for=condition=Validated", "--timeout=60s")
    assert validated("status") == "True"
    assert sdk.wait(sdk.start_workflow("returns", {"text": "Broken"}).id, 30).result() == {"wish": "refund"}

    kubectl("apply", "-f-", input=WORKFLOW.replace("{wish: steps.sort.output.wish}", "{wish: steps.sort.output.wsh}"))
    eventually(lambda: validated("status") == "False")
    assert re.search(r"steps\[1\]\.input\.wish.*wsh", validated("message"))
    assert re.search(r"returns +False +True +helpdesk .*wsh", kubectl("get", "ctxmesh", "-o", "wide"))

    for host in ("127.0.0.1", *(["[::1]"] if has_ipv6_loopback() else [])):
        assert httpx.get(f"http://{host}:{port}/", trust_env=False).status_code == 200
    assert job.stop() == 0


def test_two_copies_write_each_object_once_and_either_outlives_the_other(kube, watch, sdk, namespace):
    first, second = watch(), watch()
    eventually(lambda: "Watching" in first.output() and "Watching" in second.output())
    sdk.apply([registry(), *(agent(f"api-{number}") for number in range(10))])
    for number in range(10):
        kube.create(AGENTS, namespace, agent(f"kubectl-{number}"))
    eventually(lambda: all(is_synced(kube, namespace, f"{side}-9") for side in ("api", "kubectl")))
    created = [each for each in kube.writes() if each.get("namespace") == namespace and each["verb"] == "create"]
    assert len(created) == 11 + 3

    first.send_signal(signal.SIGKILL)
    kube.patch(AGENTS, namespace, "kubectl-0", {"metadata": {"labels": None}})
    sdk.apply([agent("api-0", registry=None)])

    def selector():
        return kube.get(CALICO_POLICY, namespace, "ctxmesh-registry-main")["spec"]["selector"]

    eventually(lambda: "-0'" not in selector() and selector().count("'") == 2 * 18)
    assert "Traceback" not in first.output() + second.output()


def test_what_changed_while_a_watch_had_expired_is_picked_up(kube, watch, namespace):
    is_watching, expire = threading.Event(), threading.Event()

    def meddle(method, url):
        if "agentdeployments?watch" in url and not is_watching.is_set():
            is_watching.set()
            expire.wait()
            return 410
        return None

    with meddling(kube, meddle) as config:
        kube.create(AGENTS, namespace, agent("before"))
        job = watch(KUBECONFIG=config)
        eventually(lambda: is_watching.is_set() and is_synced(kube, namespace, "before"))
        kube.create(AGENTS, namespace, agent("during"))
        expire.set()
        eventually(lambda: is_synced(kube, namespace, "during"))
        kube.create(AGENTS, namespace, agent("after"))
        eventually(lambda: is_synced(kube, namespace, "after"))
        job.kill()


def test_it_outlives_a_restart_of_the_api_server(kube, watch, sdk, platform, namespace):
    kube.create(AGENTS, namespace, agent("before"))
    job = watch()
    eventually(lambda: is_synced(kube, namespace, "before"))
    kube.server.kill()
    try:
        sdk.apply([agent("during")])
        eventually(lambda: "No answer from the cluster" in job.output())
        assert platform.api.get(f"/api/namespaces/{namespace}/agentdeployments/before").status_code == 200
    finally:
        kube.start_server()
    eventually(lambda: is_synced(kube, namespace, "during"), 60)
    kube.create(AGENTS, namespace, agent("after"))
    eventually(lambda: is_synced(kube, namespace, "after"))
    assert "removed" not in job.output()


def test_a_worker_makes_the_same_pass_as_a_celery_task(kube, new_platform, namespace):
    platform = new_platform(env={"KUBECONFIG": kube.sync_config, "CTXMESH_KUBE_NAMESPACES": namespace})
    platform.apply(agent("a"), namespace=namespace)
    with Celery(broker=platform.env["CTXMESH_REDIS_URL"], set_as_current=False) as celery:
        celery.send_task("ctxmesh.sync_policies", queue="ctxmesh")
    eventually(lambda: is_synced(kube, namespace, "a"))


def test_a_dry_run_needs_no_cluster_and_prints_what_kubectl_reads_the_same(kube, platform, sdk, namespace):
    awkward = ["no", "y", "On", "1_000", "0o7", "1e3", "12:30", "~", "a: b", "#", "\x1b[2J", "é😀", "a\nb ", "="]
    env = [{"name": f"V{number}", "value": each} for number, each in enumerate(awkward)]
    sdk.apply([registry(), agent("n", image="agent:1", env=env), YAML(typ="safe").load(IMAGE_AGENT)])
    printed = platform.cli("sync_policies", "--dry-run", env={"CTXMESH_KUBE_NAMESPACES": namespace}).stdout
    assert "\x1b" not in printed
    assert [each["kind"] for each in YAML(typ="safe").load_all(printed)] == [
        *("Tier", "AgentRegistry", "AgentDeployment", "AgentDeployment", *["NetworkPolicy"] * 3),
        *("Deployment", "Service", "Deployment", "Service", "HorizontalPodAutoscaler"),
    ]
    kube.kubectl("apply", "-f-", input=printed)
    assert kube.get(AGENTS, namespace, "n")["spec"]["env"] == env

    done = platform.cli("sync_policies", env={"CTXMESH_KUBE_NAMESPACES": namespace, "KUBECONFIG": kube.sync_config})
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("Problems: 0.\n")


@pytest.mark.parametrize(
    ("env", "code", "said"),
    [
        ({"KUBECONFIG": "/nowhere"}, 0, "Nothing is mirrored"),
        ({"CTXMESH_KUBE_NAMESPACES": "a"}, 1, "No cluster is configured"),
        ({"CTXMESH_KUBE_NAMESPACES": "a", "KUBECONFIG": "/nowhere"}, 1, "credentials from /nowhere"),
        ({"CTXMESH_KUBE_NAMESPACES": "a,../b"}, 1, "'../b', which is not the name of a namespace"),
    ],
)
def test_it_touches_no_cluster_unless_told_to(platform, env, code, said):
    done = platform.cli("sync_policies", env=env)
    assert (done.returncode, said in done.stderr) == (code, True), done.stderr

"""The sync job with 1,000 `image` agents in 50 registries, against a real kube-apiserver and etcd."""

import sys
import time

from apps.devtools.stack import services
from apps.devtools.stack.processes import Process
from tests.support.kubernetes import Kubernetes
from tests.support.manifests import agent, registry
from tests.support.platform import standalone
from tests.support.waiting import eventually

NAMESPACE = "fleet"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"
POLICIES = f"/apis/projectcalico.org/v3/namespaces/{NAMESPACE}/networkpolicies"


def main(agents: int = 1000, registries: int = 50) -> None:
    with standalone(workers=0) as platform, Kubernetes(platform.directory) as kube:
        kube.create_namespace(NAMESPACE)
        members = [agent(f"a{n}", image="agent:1", registry=f"r{n % registries}") for n in range(agents)]
        platform.apply(*(registry(f"r{n}") for n in range(registries)), *members, namespace=NAMESPACE)
        env = {**platform.env, "KUBECONFIG": kube.sync_config, "CTXMESH_KUBE_NAMESPACES": NAMESPACE}

        print(f"{agents:,} image agents in {registries} registries; a pass includes starting the command")
        for name in ("first", "second"):
            before, started = len(kube.writes()), time.monotonic()
            done = platform.cli("sync_policies", env=env, timeout=600)
            seconds = time.monotonic() - started
            assert done.stdout.endswith("Problems: 0.\n"), done.stderr
            print(f"{name} pass: {seconds:.1f} s, {len(kube.writes()) - before:,} writes in the cluster's audit log")
        assert len(kube.api.get(DEPLOYMENTS).json()["items"]) == agents

        command = [*services.CTXMESH, "sync_policies", "--watch"]
        job = Process("The sync job", command, platform.directory / "sync.log", env=env)
        try:
            move(platform, kube, "r1")  # waits for the job to start
            slowest = max(move(platform, kube, each) for each in ("r0", "r1", "r0"))
            print(f"an agent's move reaches its new policy in {slowest:.1f} s, at worst of three in a row")
        finally:
            job.kill()


def move(platform, kube, to: str) -> float:
    platform.apply(agent("a0", image="agent:1", registry=to), namespace=NAMESPACE)
    started, policy = time.monotonic(), f"{POLICIES}/ctxmesh-registry-{to}"
    eventually(lambda: "'a0'" in kube.api.get(policy).json()["spec"]["selector"], 300, 0.1)
    return time.monotonic() - started


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

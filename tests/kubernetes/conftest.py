import pytest

from apps.kubernetes import job
from apps.kubernetes.scope import Scope
from tests.support.kubernetes import Kubernetes


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    with Kubernetes(tmp_path_factory.mktemp("kubernetes")) as kubernetes:
        yield kubernetes


@pytest.fixture
def kube(kubernetes, namespace):
    """The shared cluster, in which the test's namespace exists."""
    kubernetes.create_namespace(namespace)
    return kubernetes


@pytest.fixture
def sync(db, kube, namespace, settings, monkeypatch):
    """Makes one pass in this process, under the job's own account, and returns the report on the test's namespace."""
    monkeypatch.setenv("KUBECONFIG", kube.sync_config)
    settings.KUBE_NAMESPACES = [namespace]
    return lambda of=namespace: {each.namespace: each for each in job.sync(Scope.from_settings())}[of]


@pytest.fixture
def watch(platform, kube, namespace, tmp_path):
    """Starts `sync_policies --watch` beside the shared platform."""
    started = []

    def start(*options, **env):
        env = {**platform.env, "KUBECONFIG": kube.sync_config, "CTXMESH_KUBE_NAMESPACES": namespace, **env}
        arguments = ["sync_policies", "--watch", *options]
        started.append(platform.start_process("The sync job", arguments, tmp_path / f"sync-{len(started)}.log", env))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        print(process.output())

"""Manifests for tests. Further keywords go into `spec` as they are. By default all belongs to the registry `main`."""

API_VERSION = "agents.ctxmesh.ai/v1beta1"


def manifest(kind, name, namespace, spec, labels=None):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    metadata = {key: value for key, value in metadata.items() if value is not None}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def registry(name="main", *, namespace=None, **spec):
    return manifest("AgentRegistry", name, namespace, {"memberSelector": {"matchLabels": {"registry": name}}, **spec})


def agent(name, endpoint=None, *, namespace=None, registry="main", **spec):
    """With no endpoint, image or model it gets an endpoint that is never meant to be called."""
    if endpoint or not spec.keys() & {"image", "model"}:
        spec["endpoint"] = endpoint or f"http://127.0.0.1:9/{name}"
    return manifest("AgentDeployment", name, namespace, spec, {"registry": registry} if registry else None)


def workflow(name, steps, *, namespace=None, registry="main", **spec):
    return manifest("Workflow", name, namespace, {"registryRef": registry, "steps": steps, **spec})


def team(name, supervisor, roster, *, namespace=None, registry="main", **spec):
    """The supervisor, and each entry of the roster, is an agent's name or the whole entry."""
    supervisor = {"agentRef": supervisor} if isinstance(supervisor, str) else supervisor
    roster = [{"name": entry, "agentRef": entry} if isinstance(entry, str) else entry for entry in roster]
    spec = {"registryRef": registry, "supervisor": supervisor, "roster": roster, **spec}
    return manifest("AgentTeam", name, namespace, spec)

"""This module handles Kubernetes objects as plain JSON: where each type is served, and which are the mirror's."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

from ctxmesh.jsontext import Json
from ctxmesh.resources.kinds import Kind
from ctxmesh.resources.manifests import API_VERSION

GROUP, VERSION = API_VERSION.split("/")
AGENT_LABEL = f"{GROUP}/agent"
OWNER_LABEL = f"{GROUP}/managed-by"
IDENTITY_NOTE = f"{GROUP}/written-as"


@dataclass(frozen=True)
class Type:
    """A type of Kubernetes object, as the API server names it."""

    api_version: str
    kind: str
    plural: str

    @classmethod
    def of(cls, kind: Kind) -> "Type":
        return cls(API_VERSION, kind.name, kind.plural)

    @property
    def is_resource(self) -> bool:
        """Tell whether it is one of the platform's own kinds, and not something that is derived from them."""
        return self.api_version == API_VERSION

    def path(self, namespace: str, name: str = "") -> str:
        """Return the API path of an object or a collection. With no namespace, it is the whole cluster's."""
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}/{self.api_version}{scope}/{self.plural}/{name}".removesuffix("/")

    def new(
        self,
        namespace: str,
        name: str,
        spec: Json,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
    ) -> Json:
        """Return an object that is marked as the mirror's."""
        metadata = {
            "name": name,
            **({"namespace": namespace} if namespace else {}),
            "labels": {**(labels or {}), OWNER_LABEL: "ctxmesh"},
            "annotations": {**(annotations or {}), IDENTITY_NOTE: f"{namespace}/{name}"},
        }
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata, "spec": spec}


DEPLOYMENT = Type("apps/v1", "Deployment", "deployments")
SERVICE = Type("v1", "Service", "services")
AUTOSCALER = Type("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
CALICO_POLICY = Type("projectcalico.org/v3", "NetworkPolicy", "networkpolicies")
PLAIN_POLICY = Type("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
TIER = Type("projectcalico.org/v3", "Tier", "tiers")
NAMESPACE = Type("v1", "Namespace", "namespaces")
DEFINITION = Type("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")

WORKLOADS = (DEPLOYMENT, SERVICE, AUTOSCALER)
POLICIES = (CALICO_POLICY, PLAIN_POLICY)


def is_ours(live: Json) -> bool:
    """Tell whether the mirror wrote an object.

    The annotation names the object itself, so one that was exported, renamed and applied belongs to whoever did that.
    """
    metadata = live["metadata"]
    identity = f"{metadata.get('namespace', '')}/{written_name(live)}"
    return OWNER_LABEL in metadata.get("labels", {}) and metadata.get("annotations", {}).get(IDENTITY_NOTE) == identity


def written_name(live: Json) -> str:
    """Return the name that an object was created with.

    Calico 3.29.0 to 3.29.3 puts the default tier's before a policy's.
    """
    name: str = live["metadata"]["name"]
    return name.removeprefix("default.") if live.get("apiVersion") == CALICO_POLICY.api_version else name


def contents(live: Json) -> Json:
    """Return the parts of an object in which a change by someone else counts as drift."""
    metadata = live["metadata"]
    notes = metadata.get("annotations") if live.get("apiVersion") == API_VERSION else None
    return [metadata.get("labels"), notes, live.get("spec")]


def digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]

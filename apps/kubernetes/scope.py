"""The scope says what the mirror is to manage, and how.

The empty string stands for the tenants, which have no namespace.
"""

import re
from dataclasses import dataclass

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from apps.kubernetes.objects import CALICO_POLICY, PLAIN_POLICY, Type
from apps.kubernetes.policies import Policies
from apps.kubernetes.problems import Key
from apps.kubernetes.workloads import Workloads
from apps.registry.models import Namespace, Resource, rows_of
from ctxmesh.jsontext import Json
from ctxmesh.outbound import Network, parse_networks
from ctxmesh.resources import kinds
from ctxmesh.shapes import DNS_LABEL

_POLICY_TYPES = {"calico": CALICO_POLICY, "plain": PLAIN_POLICY}


@dataclass(frozen=True)
class Scope:
    names: tuple[str, ...] | None
    """The managed namespaces, or None for all."""
    policy_type: Type
    platform_namespace: str
    platform_url: str
    launcher_image: str
    denied_networks: tuple[Network, ...]

    @classmethod
    def from_settings(cls) -> "Scope":
        names = None if settings.KUBE_NAMESPACES == ["*"] else tuple(settings.KUBE_NAMESPACES)
        for name in names or ():
            _require_label("CTXMESH_KUBE_NAMESPACES", name)
        _require_label("CTXMESH_KUBE_PLATFORM_NAMESPACE", settings.KUBE_PLATFORM_NAMESPACE)
        return cls(
            names,
            _POLICY_TYPES[settings.KUBE_POLICIES],
            settings.KUBE_PLATFORM_NAMESPACE,
            settings.KUBE_PLATFORM_URL,
            settings.KUBE_LAUNCHER_IMAGE,
            tuple(parse_networks(settings.DENIED_NETWORKS)),
        )

    @property
    def is_empty(self) -> bool:
        return self.names == ()

    def known_namespaces(self) -> set[str]:
        """Return the managed namespaces that the settings or the database name.

        Under `*`, the cluster may have resources in others too.
        """
        return {"", *(Namespace.objects.values_list("name", flat=True) if self.names is None else self.names)}

    def covers(self, namespace: str, spec: Json) -> bool:
        """Tell whether a resource is mirrored. A tenant is mirrored if it lists a namespace that is."""
        return bool(namespace) or self.names is None or any(each in self.names for each in spec["namespaces"])

    def rows(self, namespace: str) -> dict[Key, Resource]:
        return {
            (kind.name, row.name): row
            for kind in kinds.within(namespace)
            for row in rows_of(kind, namespace).order_by("name")
            if self.covers(namespace, row.spec)
        }

    def policies(self, namespace: str, has_calico: bool = True) -> Policies:
        type_ = self.policy_type if has_calico else PLAIN_POLICY
        return Policies(type_, namespace, self.platform_namespace, self.denied_networks)

    def workloads(self, namespace: str) -> Workloads:
        return Workloads(namespace, self.launcher_image, self.platform_url)


def _require_label(setting: str, name: str) -> None:
    if not re.fullmatch(DNS_LABEL, name) or len(name) > 63:
        raise ImproperlyConfigured(f"{setting} holds {name!r}, which is not the name of a namespace.")

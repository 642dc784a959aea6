"""The Kubernetes mirror."""

from os import environ

KUBE_NAMESPACES = sorted({name.strip() for name in environ.get("CTXMESH_KUBE_NAMESPACES", "").split(",")} - {""})
KUBE_POLICIES = environ.get("CTXMESH_KUBE_POLICIES", "calico")
KUBE_LAUNCHER_IMAGE = environ.get("CTXMESH_KUBE_LAUNCHER_IMAGE", "ctxmesh:0.1.0")
KUBE_PLATFORM_NAMESPACE = environ.get("CTXMESH_KUBE_PLATFORM_NAMESPACE", "ctxmesh")
KUBE_PLATFORM_URL = environ.get("CTXMESH_KUBE_PLATFORM_URL", f"http://ctxmesh-api.{KUBE_PLATFORM_NAMESPACE}.svc:8000")

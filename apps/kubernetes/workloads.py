"""This module renders the objects that run an `image` agent.

A manifest chooses the container, and nothing about the pod around it: not its labels, its volumes, its service account
or its privileges.
"""

import re
from dataclasses import dataclass

from apps.kubernetes.objects import AGENT_LABEL, AUTOSCALER, DEPLOYMENT, SERVICE, Type, digest
from ctxmesh import limits
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import LAUNCHER_PORT, OUTBOUND_PORT, AgentSpec

SECRET_PREFIX = "ctxmesh-env-"

_USER = 65532
_DEFAULT_REQUESTS = {"cpu": "100m", "memory": "128Mi"}
_NO_PRIVILEGES = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
_UNLISTING_SECONDS = 5  # calls still arrive until the Service has dropped the pod
_STOPPING_SECONDS = 30  # what Kubernetes gives a container by default

# The kubelet's own probes go to the pod's address, which may be of an IP family that the agent does not listen on.
# This runs every few seconds, on processor time that the autoscaler counts, so it imports no HTTP client.
_READINESS_CHECK = r"""
import socket, sys
agent, launcher = (socket.create_connection(("127.0.0.1", port), 2) for port in sys.argv[1:])
launcher.sendall(b"GET /readyz HTTP/1.0\r\n\r\n")
sys.exit(launcher.makefile().readline().split()[1] != "200")
"""


def name_for(agent: str) -> str:
    """Return the name of an agent's objects.

    It differs where the agent's starts with a digit, as a Service's cannot.
    """
    return agent if agent[0].isalpha() else f"agent-{agent[:48]}-{digest(agent)[:8]}"


@dataclass(frozen=True)
class Workloads:
    """The renderer of one namespace's Deployments, Services and autoscalers."""

    namespace: str
    launcher_image: str
    platform_url: str

    def url(self, agent: str) -> str:
        return f"http://{name_for(agent)}.{self.namespace}.svc:{LAUNCHER_PORT}"

    def of_agent(self, agent: str, spec: AgentSpec) -> dict[Type, Json]:
        name, labels, scaling = name_for(agent), {AGENT_LABEL: agent}, spec.scaling
        specs: dict[Type, Json] = {
            DEPLOYMENT: {
                "selector": {"matchLabels": labels},
                "template": {
                    "metadata": {"labels": labels, "annotations": {"kubectl.kubernetes.io/default-container": "agent"}},
                    "spec": self._pod(agent, spec),
                },
            },
            SERVICE: {
                "selector": labels,
                "ports": [{"name": "http", "port": LAUNCHER_PORT, "targetPort": LAUNCHER_PORT}],
            },
        }
        min_replicas = max(scaling.min, 1)  # nothing would start a pod for a call that found none
        if scaling.max and scaling.max > min_replicas:
            specs[AUTOSCALER] = _autoscaler(name, min_replicas, scaling.max)
        else:
            specs[DEPLOYMENT]["replicas"] = min_replicas
        return {type_: type_.new(self.namespace, name, each, labels) for type_, each in specs.items()}

    def _pod(self, agent: str, spec: AgentSpec) -> Json:
        return {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _USER,
                "runAsGroup": _USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "terminationGracePeriodSeconds": _UNLISTING_SECONDS + spec.timeout_seconds + _STOPPING_SECONDS,
            # The agent is the sidecar, because the kubelet stops a sidecar only when the other containers have ended.
            "initContainers": [_agent(spec) | {"restartPolicy": "Always"}],
            "containers": [self._launcher(agent, spec)],
            "volumes": [{"name": "tmp", "emptyDir": {}}],
        }

    def _launcher(self, agent: str, spec: AgentSpec) -> Json:
        env = [{"name": name, "value": value} for name, value in limits.as_variables().items()]
        return {
            "name": "launcher",
            **({"env": env} if env else {}),  # or it would refuse a payload that the platform takes
            "image": self.launcher_image,
            "command": ["ctxmesh", "launcher"],
            "args": [
                *("--agent", f"{self.namespace}/{agent}"),
                *("--upstream", f"http://127.0.0.1:{spec.port}"),
                *("--listen", f":{LAUNCHER_PORT}"),
                *("--outbound", f"127.0.0.1:{OUTBOUND_PORT}"),
                *("--platform", self.platform_url),
                *("--grace", str(spec.timeout_seconds)),
            ],
            "ports": [{"name": "launcher", "containerPort": LAUNCHER_PORT}],
            "readinessProbe": {
                "exec": {"command": ["python", "-IS", "-c", _READINESS_CHECK, str(spec.port), str(LAUNCHER_PORT)]},
                "periodSeconds": 5,
                "timeoutSeconds": 5,
            },
            "livenessProbe": {
                "httpGet": {"path": "/healthz", "port": LAUNCHER_PORT},
                "initialDelaySeconds": 30,
                "timeoutSeconds": 5,
                "terminationGracePeriodSeconds": _STOPPING_SECONDS,  # a launcher that is stuck will not drain
            },
            "resources": {"requests": {"cpu": "50m", "memory": "96Mi"}, "limits": {"memory": "512Mi"}},
            "securityContext": _NO_PRIVILEGES,
            "lifecycle": {"preStop": {"sleep": {"seconds": _UNLISTING_SECONDS}}},
        }


def _agent(spec: AgentSpec) -> Json:
    # The autoscaler measures against the request. Where there is only a limit, Kubernetes requests that.
    given = spec.resources
    requests = {key: each for key, each in _DEFAULT_REQUESTS.items() if key not in given.limits} | given.requests
    env = {each.name: _literal(each.value) for each in spec.env}
    secret = {"envFrom": [{"secretRef": {"name": SECRET_PREFIX + spec.env_secret_ref}}]} if spec.env_secret_ref else {}
    return {
        "name": "agent",
        "image": spec.image,
        "env": [{"name": name, "value": value} for name, value in env.items()],
        **secret,
        "resources": {"requests": requests, "limits": given.limits},
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        "securityContext": _NO_PRIVILEGES,
    }


def _literal(value: str) -> str:
    """Escape a variable's value, since the kubelet would expand `$(NAME)` and read `$$` as `$`."""
    return re.sub(r"\$(?=[$(])", "$$", value)


def _autoscaler(name: str, min_replicas: int, max_replicas: int) -> Json:
    return {
        "scaleTargetRef": {"apiVersion": DEPLOYMENT.api_version, "kind": DEPLOYMENT.kind, "name": name},
        "minReplicas": min_replicas,
        "maxReplicas": max_replicas,
        "metrics": [
            {
                "type": "Resource",
                "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}},
            }
        ],
    }

"""This module says how the admin names and lists each kind of resource."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from django.urls import reverse

from apps.registry.models import Resource
from ctxmesh.jsontext import Json
from ctxmesh.resources import kinds
from ctxmesh.resources.kinds import WORKFLOW, Kind


@dataclass(frozen=True)
class Section:
    """The part of the admin for one kind of resource."""

    kind: Kind
    title: str
    noun: str
    icon: str
    columns: Mapping[str, Callable[[Resource], object]]
    example: Json
    """The spec that a new one starts from. Under their `example_name`, the examples make a sound whole."""

    @property
    def example_name(self) -> str:
        return "main" if self.kind is kinds.REGISTRY else f"my-{self.noun.replace(' ', '-')}"

    @property
    def url(self) -> str:
        return reverse("admin:resources", kwargs={"section": self})

    def cells(self, row: Resource) -> list[object]:
        """Return a resource's value in each column. They are blank if this version cannot read its spec."""
        is_readable = self.kind.read(row.spec) is not None
        return [cell(row) if is_readable else "" for cell in self.columns.values()]

    def url_of(self, namespace: str, name: str, page: str = "resource") -> str:
        place = {"namespace": namespace} if self.kind.namespaced else {}
        return reverse(f"admin:{page}", kwargs={"section": self, "name": name, **place})


def _runs_as(agent: Resource) -> str:
    model = agent.spec.get("model")
    return str(agent.spec.get("endpoint") or agent.spec.get("image") or f"hosted, on {model['routeRef']}")


WORKFLOWS = Section(
    WORKFLOW,
    "Workflows",
    "workflow",
    "account_tree",
    {"Steps": lambda row: len(row.spec["steps"]), "Description": lambda row: row.spec.get("description")},
    {"registryRef": "main", "steps": [{"name": "first", "agentRef": "my-agent"}]},
)
TEAMS = Section(
    kinds.TEAM,
    "Teams",
    "team",
    "groups",
    {
        "Supervisor": lambda row: row.spec["supervisor"]["agentRef"],
        "Roster": lambda row: ", ".join(entry["name"] for entry in row.spec["roster"]),
    },
    {
        "registryRef": "main",
        "supervisor": {"agentRef": "my-agent"},
        "roster": [{"name": "helper", "workflowRef": "my-workflow"}],
    },
)
AGENTS = Section(
    kinds.AGENT,
    "Agents",
    "agent",
    "smart_toy",
    {"Runs as": _runs_as, "Description": lambda row: row.spec.get("description")},
    {"endpoint": "http://127.0.0.1:9000/my-agent"},
)
REGISTRIES = Section(
    kinds.REGISTRY,
    "Registries",
    "registry",
    "hub",
    {"Members": lambda row: len(row.status.get("members", []))},
    {"memberSelector": {"matchLabels": {"registry": "main"}}},
)
MODEL_ROUTES = Section(
    kinds.MODEL_ROUTE,
    "Model routes",
    "model route",
    "alt_route",
    {"Models": lambda row: ", ".join(provider.get("model") or "mock" for provider in row.spec["providers"])},
    {"providers": [{"provider": "mock"}]},
)
GUARDRAILS = Section(
    kinds.GUARDRAIL_POLICY,
    "Guardrails",
    "guardrail policy",
    "shield",
    {
        "Patterns": lambda row: len(row.spec.get("patternDenylist") or []),
        "Detectors": lambda row: ", ".join((row.spec.get("piiDetectors") or {}).get("builtIns") or []),
    },
    {"piiDetectors": {"builtIns": ["email"], "action": "redact"}},
)
TENANTS = Section(
    kinds.TENANT,
    "Tenants",
    "tenant",
    "domain",
    {"Namespaces": lambda row: ", ".join(row.spec["namespaces"])},
    {"namespaces": ["my-team"], "quota": {"maxActiveRuns": 1000}},
)

NAMESPACED = (WORKFLOWS, TEAMS, AGENTS, REGISTRIES, MODEL_ROUTES, GUARDRAILS)
BY_KIND = {section.kind.name: section for section in (*NAMESPACED, TENANTS)}

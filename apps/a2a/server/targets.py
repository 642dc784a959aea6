"""The team or the workflow that a request addresses, and its agent card."""

import hashlib
from dataclasses import dataclass

from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    HTTPAuthSecurityScheme,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from a2a.utils.constants import PROTOCOL_VERSION_0_3, PROTOCOL_VERSION_1_0, TransportProtocol
from django.conf import settings

from apps.a2a import parts
from apps.registry import catalogs
from ctxmesh import jsontext
from ctxmesh.engine import preconditions
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamSpec
from ctxmesh.specs.workflow import WorkflowSpec


@dataclass(frozen=True)
class Target:
    namespace: str
    plural: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.plural}/{self.name}"

    @property
    def is_team(self) -> bool:
        return self.plural == "teams"

    @property
    def noun(self) -> str:
        return self.plural.removesuffix("s")

    def input_schema(self) -> Json:
        workflow = None if self.is_team else catalogs.current(self.namespace).get(WorkflowSpec, self.name)
        return workflow and workflow.input_schema

    def card(self) -> AgentCard:
        catalog = catalogs.current(self.namespace)
        spec_type = TeamSpec if self.is_team else WorkflowSpec
        preconditions.require_sound(catalog, spec_type, self.noun, self.name)
        spec = catalog.all(spec_type)[self.name]
        description = _description(catalog, spec) or f"The {self.noun} {self.name}."  # type: ignore[arg-type]
        usage = description
        if (schema := self.input_schema()) is not None:
            usage += f"\nIts input is JSON that fits this schema: {jsontext.dumps(schema).decode()}"
        url, modes = f"{settings.PUBLIC_URL}/a2a/{self}", [parts.JSON, parts.TEXT]
        return AgentCard(
            name=self.name,
            description=description,
            version=hashlib.sha256(jsontext.dumps(spec.written())).hexdigest()[:12],
            supported_interfaces=[
                AgentInterface(url=url, protocol_binding=TransportProtocol.JSONRPC.value, protocol_version=version)
                for version in (PROTOCOL_VERSION_1_0, PROTOCOL_VERSION_0_3)
            ],
            capabilities=AgentCapabilities(streaming=True, push_notifications=False),
            security_schemes={
                "token": SecurityScheme(http_auth_security_scheme=HTTPAuthSecurityScheme(scheme="bearer"))
            },
            security_requirements=[SecurityRequirement(schemes={"token": StringList()})],
            default_input_modes=modes,
            default_output_modes=modes,
            skills=[AgentSkill(id=self.name, name=self.name, description=usage, tags=[self.noun])],
        )


def _description(catalog: Catalog, spec: TeamSpec | WorkflowSpec) -> str:
    if isinstance(spec, WorkflowSpec):
        return spec.description
    return spec.supervisor.description or catalog.all(AgentSpec)[spec.supervisor.agent_ref].description

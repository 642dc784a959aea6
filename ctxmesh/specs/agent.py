"""This module defines the spec of an AgentDeployment."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, model_validator

from ctxmesh import patterns
from ctxmesh.shapes import Name, Shape
from ctxmesh.specs.approval import Approval
from ctxmesh.specs.modelroute import ModelSettings
from ctxmesh.specs.text import Description, HttpUrl, Scope, SecretName

LAUNCHER_PORT = 2998
OUTBOUND_PORT = 2997
"""In a pod, the launcher takes calls to the agent on the first, and the agent's own calls on the second."""

ToolName = Annotated[str, Field(min_length=1, max_length=200)]
_TOOL_NAME: TypeAdapter[str] = TypeAdapter(ToolName)
Quantity = Annotated[
    str,
    Field(pattern=patterns.QUANTITY, max_length=32),
    BeforeValidator(lambda value: str(value).removesuffix(".0") if type(value) in (int, float) else value, str | float),
]
"""Kubernetes reads `cpu: 1` and `cpu: 1.0` as `cpu: "1"`."""
_TRANSPORT_KEYS = ("type", "transport", "url")
"""Other programs' configurations say "stdio" under these."""
_OWN_HEADERS = (
    *("accept", "connection", "content-length", "content-type", "host", "idempotency-key", "traceparent"),
    *("transfer-encoding", "mcp-protocol-version", "mcp-session-id"),
)


def _not_our_own(header: str) -> str:
    if header.lower() in _OWN_HEADERS:
        raise ValueError("should not be a header that the platform sets itself")
    return header


SecretHeader = Annotated[str, Field(pattern=patterns.HEADER_NAME, max_length=100), AfterValidator(_not_our_own)]


class McpServer(Shape):
    """An MCP server whose tools the model may call."""

    name: Name
    """Its name among this agent's servers."""
    url: HttpUrl
    """Its streamable HTTP address."""
    secret_ref: SecretName | None = None
    """The secret that is sent as its key, in place of a token for the run."""
    header: SecretHeader | None = None
    """The header that holds that secret, as it is. By default it is a bearer token in `Authorization`."""
    tools: list[ToolName] | None = Field(None, max_length=1000)
    """The only tools of this server that the model gets. By default it gets them all."""

    @model_validator(mode="before")
    @classmethod
    def _is_no_program(cls, data: Any) -> Any:
        if isinstance(data, dict) and ({"command", "args"} & data.keys() or "stdio" in map(data.get, _TRANSPORT_KEYS)):
            raise ValueError(
                "should not be a stdio server: workers run no program that a manifest names, since it could read "
                "every namespace's secrets. Serve it over streamable HTTP, if need be behind a bridge such as "
                "mcp-proxy, and give its url"
            )
        return data

    @model_validator(mode="after")
    def _header_has_a_secret(self) -> Self:
        if self.header and not self.secret_ref:
            raise ValueError("should have a secretRef, since it names a header for one")
        return self

    def allows(self, tool: str) -> bool:
        return self.tools is None or tool in self.tools


class HostedModel(Shape):
    """An agent that the platform runs itself, as a model's tool loop."""

    route_ref: Name
    """The ModelRoute that serves it."""
    instructions: str = Field("", max_length=200_000)
    """The system prompt."""
    settings: ModelSettings = ModelSettings()
    """How the model is asked. Each key takes the place of the provider's."""
    mcp_servers: list[McpServer] = Field([], max_length=32)
    """Where its tools come from."""


class EnvVar(Shape):
    """An environment variable of the agent's container."""

    name: str = Field(pattern=patterns.VARIABLE_NAME, max_length=253)
    """The variable's name."""
    value: str = Field("", max_length=32_768)
    """Its value, which everyone in the namespace can read."""


class ComputeResources(Shape):
    """What the agent's container needs, as Kubernetes quantities: `cpu: 500m`."""

    requests: dict[str, Quantity] = Field({}, max_length=16)
    """What is set aside for it."""
    limits: dict[str, Quantity] = Field({}, max_length=16)
    """The most that it may use."""


class Scaling(Shape):
    """How many pods run the agent."""

    min: int = Field(1, ge=0, le=1000)
    """The fewest pods. 0 counts as 1, since nothing would start a pod for a call."""
    max: int | None = Field(None, ge=1, le=1000)
    """The most pods. By default, the same as `min`."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.max is not None and self.max < self.min:
            raise ValueError("max should not be less than min")
        return self


class ToolApproval(Approval):
    """A tool whose every call waits for a person, and who that is."""

    tool: ToolName
    """The tool's name."""


def _name_or_approval(value: Any) -> Any:
    """Pick the union's member first, so that a fault is reported once and under its real path."""
    return _TOOL_NAME.validate_python(value) if isinstance(value, str) else ToolApproval.model_validate(value)


class ToolPolicy(Shape):
    """Limits on the tools that the agent may call."""

    deny: list[ToolName] = Field([], max_length=256)
    """Tools that it is never offered."""
    require_approval: list[Annotated[ToolName | ToolApproval, BeforeValidator(_name_or_approval)]] = Field(
        [], max_length=256
    )
    """Tools whose every call waits for a person: a name, which takes an editor, or `{tool, by}`."""

    def approval_for(self, tool: str) -> Approval | None:
        """Return the approval that a call of the tool needs. Of several, the strictest holds."""
        listed = (ToolApproval(tool=each) if isinstance(each, str) else each for each in self.require_approval)
        return max((each for each in listed if each.tool == tool), key=lambda each: each.strictness, default=None)


class Runtime(Shape):
    """What the platform holds the agent to."""

    output_schema: dict[str, Any] | None = None
    """The JSON Schema of its output, used when the caller pins none."""
    tool_policy: ToolPolicy = ToolPolicy()
    """Limits on its tools."""
    ask: Approval | None = None
    """Offers it the tool `ask_person`, and says who answers."""


class AgentSpec(Shape):
    """An agent: a standing `endpoint`, an `image` to run in the cluster, or a hosted `model`."""

    endpoint: HttpUrl | None = None
    """The address of a standing agent. The platform posts to `<endpoint>/invoke`."""
    protocol: Literal["http", "a2a"] = "http"
    """`a2a` if the endpoint is an A2A server."""
    secret_ref: SecretName | None = None
    """For an endpoint: the secret that is sent as its credential, in place of the run token."""
    image: str | None = Field(None, pattern=patterns.VISIBLE_ASCII, max_length=512)
    """A container image to run in the cluster."""
    port: int = Field(8080, ge=1, le=65535)
    """The port that the image listens on."""
    env: list[EnvVar] = Field([], max_length=128)
    """The image's environment."""
    env_secret_ref: Name | None = None
    """Adds the keys of the Secret `ctxmesh-env-<envSecretRef>` to that environment. It can name no other Secret."""
    resources: ComputeResources = ComputeResources()
    """The image's processor and memory."""
    scaling: Scaling = Scaling()
    """How many pods run the image."""
    model: HostedModel | None = None
    """A model whose tool loop the platform runs."""
    description: Description = ""
    """What it is good for. Supervisors and planners choose by this."""
    role: Name = "worker"
    """orchestrator, worker, reviewer, or a role that its registry declares."""
    allowed_callers: list[Name] = Field([], max_length=1000)
    """The agents that may call it. Empty means any member of its registry."""
    direct_invoke: bool = True
    """If false, a runner reaches it only through a stored workflow or team."""
    guests: bool = False
    """Users with the role `guest` may start it and talk to it."""
    external: bool = False
    """Someone else's agent: it holds no conversation, sees no history and sends no hops."""
    scopes: list[Scope] = Field([], max_length=100)
    """The most of a user's scopes that it may exercise. Empty means all that the run has."""
    timeout_seconds: int = Field(300, ge=1, le=30 * 24 * 3600)
    """How long one call may take."""
    unavailable_seconds: int = Field(60, ge=0, le=30 * 24 * 3600)
    """How long a call is delivered again while the agent cannot be reached. 0 fails it at once."""
    max_turns: int = Field(20, ge=1, le=10_000)
    """The most calls to the agent in one run."""
    max_concurrency: int = Field(0, ge=0, le=1_000_000)
    """The most calls in flight across all workers. 0 means no cap."""
    guardrail_policy_ref: Name | None = None
    """The GuardrailPolicy that screens what goes in and comes out."""
    runtime: Runtime = Runtime()
    """Its output schema, its tool policy, and whether it may ask a person."""

    @model_validator(mode="after")
    def _one_way_to_run(self) -> Self:
        ways = [way for way in ("endpoint", "image", "model") if getattr(self, way) is not None]
        if len(ways) != 1:
            raise ValueError(
                f"should set exactly one of endpoint, image and model, but sets {' and '.join(ways) or 'none'}"
            )
        return self

    @model_validator(mode="after")
    def _endpoint_has_its_own_fields(self) -> Self:
        if self.protocol == "a2a" and not self.endpoint:
            raise ValueError("should have an endpoint, since its protocol is a2a")
        if self.secret_ref and not self.endpoint:
            raise ValueError("should set secretRef only with an endpoint; a model's key belongs in its ModelRoute")
        return self

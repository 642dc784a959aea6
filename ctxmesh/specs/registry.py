"""This module defines the spec of an AgentRegistry."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from ctxmesh.shapes import Name, Shape
from ctxmesh.specs.text import HttpUrl, LabelKey, LabelValue, SecretName

WebhookEvent = Literal["run.finished", "run.requires_action"]


class Requirement(Shape):
    """A test of one label."""

    key: LabelKey
    """The label's name."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How it is tested. `NotIn` also holds where the label is absent."""
    values: list[LabelValue] = Field([], max_length=1000)
    """The values for `In` and `NotIn`."""

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(f"{self.operator} takes {'no values' if self.values else 'at least one value'}")
        return self

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(Shape):
    """A Kubernetes label selector. All of its parts must hold, so an empty one selects everything."""

    match_labels: dict[LabelKey, LabelValue] = Field({}, max_length=64)
    """Labels that must have these values."""
    match_expressions: list[Requirement] = Field([], max_length=64)
    """Further tests."""

    def selects(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            each.holds(labels) for each in self.match_expressions
        )


class RoleRule(Shape):
    """The roles that one role may call."""

    from_: Name = Field(alias="from")
    """The caller's role."""
    to: list[Name] = Field(max_length=67)
    """The roles that it may call."""


class Guards(Shape):
    """Bounds on the calls that members make to each other through the mesh."""

    max_depth: int = Field(8, ge=1, le=64)
    """The longest chain of hops."""
    hop_budget: int = Field(32, ge=1, le=1_000_000)
    """The most hops in one conversation, or in one root run that has none."""
    max_deliveries: int = Field(3, ge=1, le=100)
    """How many times an async message fails before it becomes a dead letter."""


class Webhook(Shape):
    """An address that is told about the registry's runs."""

    url: HttpUrl
    """Where each event is posted."""
    secret_ref: SecretName
    """Names the file that holds the signing secret: `$CTXMESH_SECRETS_DIR/<namespace>/<secretRef>`."""
    events: list[WebhookEvent] = Field(["run.finished", "run.requires_action"], min_length=1, max_length=8)
    """`run.finished` is sent for a root run, and `run.requires_action` for a run at any depth."""


class RegistrySpec(Shape):
    """A closed group of agents, which may call each other and no one else."""

    registry_id: Name | None = None
    """Its identity in tokens and envelopes. By default its name; it cannot change."""
    member_selector: LabelSelector
    """Selects its members among the namespace's agents."""
    roles: list[Name] = Field([], max_length=64)
    """Roles beside orchestrator, worker and reviewer."""
    role_policy: list[RoleRule] | None = Field(None, max_length=128)
    """Who may call whom. Without it, any valid role may call any."""
    guards: Guards = Guards()
    """Bounds on mesh calls."""
    webhooks: list[Webhook] = Field([], max_length=16)
    """The addresses to tell when a run ends or needs a person."""

    @field_validator("webhooks")
    @classmethod
    def _urls_differ(cls, webhooks: list[Webhook]) -> list[Webhook]:
        if len({each.url for each in webhooks}) < len(webhooks):
            raise ValueError("should name each url once, with all of its events")
        return webhooks

    def callable_roles(self) -> dict[str, list[str]] | None:
        """Return the roles that each role may call, or None if there is no policy. Rules for the same role add up."""
        if self.role_policy is None:
            return None
        policy: dict[str, list[str]] = {}
        for rule in self.role_policy:
            policy.setdefault(rule.from_, []).extend(rule.to)
        return policy

"""Stored resources. Write through `resources`, never directly: it keeps conditions, catalogs and the audit log true."""

import uuid

from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.core.fields import JSONText
from ctxmesh.jsontext import Json
from ctxmesh.resources import kinds, manifests
from ctxmesh.resources.kinds import Kind


class Origin(models.TextChoices):
    """The side that created a resource, and that alone may change it."""

    API = "api", "API"
    KUBERNETES = "kubernetes"


class Resource(models.Model):
    """A stored manifest. Of two resources, the one with the lower id is the older."""

    namespace = models.CharField(max_length=63, db_collation="C")
    name = models.CharField(max_length=63, db_collation="C")
    labels = JSONText(default=dict)
    annotations = JSONText(default=dict)
    spec = JSONText(help_text="As its author wrote it, without defaults.")
    generation = models.PositiveIntegerField(default=1, help_text="Goes up each time that the spec changes.")
    revision = models.PositiveIntegerField(db_default=1, help_text="The number of its latest `Revision`.")
    status = JSONText(default=dict)
    uid = models.UUIDField(default=uuid.uuid4, editable=False)
    origin = models.CharField(max_length=16, choices=Origin, default=Origin.API)
    sync = JSONText(default=dict, help_text="The Kubernetes mirror's own notes.")
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True
        constraints = [models.UniqueConstraint(fields=["namespace", "name"], name="%(app_label)s_%(class)s_name")]

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}".removeprefix("/")

    @property
    def kind(self) -> Kind:
        return kinds.BY_NAME[type(self).__name__]

    @property
    def manifest(self) -> Json:
        """The resource with only what its author wrote."""
        metadata = {"name": self.name, "namespace": self.namespace, "labels": self.labels}
        return manifests.authored(self.kind.name, {**metadata, "annotations": self.annotations}, self.spec)


class AgentRegistry(Resource):
    class Meta(Resource.Meta):
        verbose_name_plural = "agent registries"


class AgentDeployment(Resource):
    pass


class AgentTeam(Resource):
    pass


class Workflow(Resource):
    class Meta:
        db_table = "workflows_workflow"
        constraints = [models.UniqueConstraint(fields=["namespace", "name"], name="workflows_workflow_name")]


class ModelRoute(Resource):
    pass


class GuardrailPolicy(Resource):
    class Meta(Resource.Meta):
        verbose_name_plural = "guardrail policies"


class Tenant(Resource):
    """Its namespace is the empty string."""


class RevisionChange(models.TextChoices):
    CREATED = "created"
    CONFIGURED = "configured"
    DELETED = "deleted"


class Revision(models.Model):
    """A resource as one change left it. It outlives the resource, and a later one of that name counts on."""

    pk = models.CompositePrimaryKey("namespace", "name", "kind", "number")
    namespace = models.CharField(max_length=63, db_collation="C")
    name = models.CharField(max_length=63, db_collation="C")
    kind = models.CharField(max_length=32)
    number = models.PositiveIntegerField()
    at = models.DateTimeField(default=timezone.now)
    username = models.CharField(max_length=150, blank=True, help_text="Empty for the server's own work.")
    origin = models.CharField(max_length=16, choices=Origin)
    change = models.CharField(max_length=16, choices=RevisionChange)
    changed_fields = JSONText(default=list, help_text="The first few places where it differs from the one before.")
    restores = models.PositiveIntegerField(null=True, help_text="For a rollback: the revision that it went back to.")
    manifest = JSONText(null=True)

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="revision_has_manifest_unless_deleted",
                condition=Q(change="deleted", manifest__isnull=True)
                | (~Q(change="deleted") & Q(manifest__isnull=False)),
            )
        ]
        indexes = [models.Index(name="revision_deletion", fields=["at"], condition=Q(change="deleted"))]

    def __str__(self) -> str:
        return f"{self.kind}/{self.name} #{self.number}"


class Namespace(models.Model):
    """Whatever changes a namespace's catalog replaces its revision in the same transaction.

    A revision is random, not a count, so one from a transaction that rolled back can never come up again.
    """

    name = models.CharField(max_length=63, primary_key=True)
    revision = models.CharField(max_length=32)

    def __str__(self) -> str:
        return self.name


def model_of(kind: Kind) -> type[Resource]:
    return next(model for model in Resource.__subclasses__() if model.__name__ == kind.name)


def rows_of(kind: Kind, namespace: str) -> models.QuerySet[Resource]:
    return model_of(kind)._default_manager.filter(namespace=namespace)

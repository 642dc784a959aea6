"""Resources, and who may use them. Write through the services (`resources`, `users`, `tokens`), never directly:
they keep conditions, catalogs and the audit log true.
"""

import uuid

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from apps.core.fields import JSONText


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


class AgentRegistry(Resource):
    class Meta(Resource.Meta):
        verbose_name_plural = "agent registries"


class AgentDeployment(Resource):
    pass


class AgentTeam(Resource):
    pass


class ModelRoute(Resource):
    pass


class GuardrailPolicy(Resource):
    class Meta(Resource.Meta):
        verbose_name_plural = "guardrail policies"


class Tenant(Resource):
    """Its namespace is the empty string."""


class Namespace(models.Model):
    """Whatever changes a namespace's catalog replaces its revision in the same transaction.

    A revision is random, not a count, so one from a transaction that rolled back can never come up again.
    """

    name = models.CharField(max_length=63, primary_key=True)
    revision = models.CharField(max_length=32)

    def __str__(self) -> str:
        return self.name


class MirrorLedger(models.Model):
    """What the mirror has written to a namespace of the cluster. Losing a receipt costs one write."""

    namespace = models.CharField(max_length=63, primary_key=True)
    receipts = JSONText(default=list)
    uids = ArrayField(models.TextField(), default=list, db_default=[], help_text="What it may prune unasked.")

    def __str__(self) -> str:
        return self.namespace


class MirrorCluster(models.Model):
    """The one cluster that this database is mirrored to."""

    id = models.BooleanField(primary_key=True, default=True)
    uid = models.TextField(help_text="That of its namespace kube-system.")

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(id=True), name="registry_one_cluster")]

    def __str__(self) -> str:
        return self.uid


class Role(models.TextChoices):
    RUNNER = "runner"
    VIEWER = "viewer"
    EDITOR = "editor"


class RoleBinding(models.Model):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="role_bindings")
    namespace = models.CharField(max_length=63, db_index=True)
    role = models.CharField(max_length=16, choices=Role)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["user", "namespace"], name="registry_one_role_per_namespace"),
            models.CheckConstraint(condition=models.Q(role__in=Role.values), name="registry_role_is_known"),
        ]

    def __str__(self) -> str:
        return f"{self.user} is {self.role} in {self.namespace}"


class Token(models.Model):
    """An API token. Only its digest is kept, with enough of its start to tell it from the others."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="tokens")
    prefix = models.CharField(max_length=16, unique=True)
    digest = models.CharField(max_length=64, unique=True)
    scopes = ArrayField(models.TextField(), default=list, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    revoked_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.prefix


class SigningKey(models.Model):
    """The private key is derived from this salt and the secret key, so the database alone cannot sign."""

    kid = models.CharField(max_length=64, primary_key=True)
    salt = models.CharField(max_length=64)
    created_at = models.DateTimeField(default=timezone.now)
    signs_from = models.DateTimeField(default=timezone.now)
    retired_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.kid


class AuditEntry(models.Model):
    """Who did what. It holds names, not references, so it outlives the users and resources that it speaks of."""

    at = models.DateTimeField(default=timezone.now)
    username = models.CharField(max_length=150, blank=True, help_text="Empty for a command run on the server.")
    action = models.CharField(max_length=32)
    namespace = models.CharField(max_length=63, blank=True)
    target = models.CharField(max_length=255)
    detail = JSONText(default=dict)

    class Meta:
        verbose_name_plural = "audit entries"
        indexes = [models.Index(fields=["namespace", "-id"], name="registry_audit_by_namespace")]

    def __str__(self) -> str:
        return f"{self.username or 'the server'}: {self.action} {self.target}"

"""Roles, identities, tokens, signing keys and the audit log. Write through the services, which log it."""

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from apps.core.fields import JSONText
from ctxmesh.roles import Role


class RoleBinding(models.Model):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="role_bindings")
    namespace = models.CharField(max_length=63, db_index=True)
    role = models.CharField(max_length=16, choices=[(role.value, role.title()) for role in Role])

    class Meta:
        db_table = "registry_rolebinding"
        constraints = [
            models.UniqueConstraint(fields=["user", "namespace"], name="registry_one_role_per_namespace"),
            models.CheckConstraint(
                condition=models.Q(role__in=[role.value for role in Role]), name="registry_role_is_known"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.user} is {self.role} in {self.namespace}"


class ExternalIdentity(models.Model):
    """Who a user is at an OpenID Connect issuer."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True, related_name="identity")
    issuer = models.TextField()
    subject = models.TextField()
    roles = models.JSONField(help_text="By namespace, from their newest token. Their runs go on under these.")
    issued_at = models.DateTimeField(help_text="When the token that gave those roles was issued.")

    class Meta:
        verbose_name_plural = "external identities"
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="accounts_one_user_per_subject")]

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"


class Token(models.Model):
    """An API token. Only its digest is kept, with enough of its start to tell it from the others."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="tokens")
    prefix = models.CharField(max_length=16, unique=True)
    digest = models.CharField(max_length=64, unique=True)
    scopes = ArrayField(models.TextField(), default=list, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        db_table = "registry_token"

    def __str__(self) -> str:
        return self.prefix

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class SigningKey(models.Model):
    """The private key is derived from this salt and the secret key, so the database alone cannot sign."""

    kid = models.CharField(max_length=64, primary_key=True)
    salt = models.CharField(max_length=64)
    created_at = models.DateTimeField(default=timezone.now)
    signs_from = models.DateTimeField(default=timezone.now)
    retired_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        db_table = "registry_signingkey"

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
        db_table = "registry_auditentry"
        verbose_name_plural = "audit entries"
        indexes = [
            models.Index(fields=["namespace", "-id"], name="registry_audit_by_namespace"),
            models.Index(fields=["target"], name="registry_audit_by_target"),
        ]

    def __str__(self) -> str:
        return f"{self.username or 'the server'}: {self.action} {self.target}"

"""Guests, users of an OpenID Connect issuer, and tokens that expire.

A catalog looks such a user up when it first meets them, so a new one revises nothing. It remembers those who may run,
so one who loses that right revises the namespace, as in the registry's migration 0002.
"""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

FORWARD = """
CREATE FUNCTION accounts_revise_lost_namespaces() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('ctxmesh namespaces'));
    INSERT INTO registry_namespace (name, revision)
    SELECT key, md5(gen_random_uuid()::text) FROM jsonb_each_text(OLD.roles)
    WHERE value <> 'viewer' AND coalesce(NEW.roles ->> key, 'viewer') = 'viewer' ORDER BY key
    ON CONFLICT (name) DO UPDATE SET revision = excluded.revision;
    RETURN NULL;
END $$;

CREATE TRIGGER accounts_identity_changed AFTER UPDATE OF roles OR DELETE ON accounts_externalidentity
    FOR EACH ROW EXECUTE FUNCTION accounts_revise_lost_namespaces();
"""

BACKWARD = "DROP FUNCTION accounts_revise_lost_namespaces CASCADE"


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_move_models"),
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ExternalIdentity",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="identity",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("issuer", models.TextField()),
                ("subject", models.TextField()),
                (
                    "roles",
                    models.JSONField(help_text="By namespace, from their newest token. Their runs go on under these."),
                ),
                ("issued_at", models.DateTimeField(help_text="When the token that gave those roles was issued.")),
            ],
            options={
                "verbose_name_plural": "external identities",
            },
        ),
        migrations.RemoveConstraint(
            model_name="rolebinding",
            name="registry_role_is_known",
        ),
        migrations.AddField(
            model_name="token",
            name="expires_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="rolebinding",
            name="role",
            field=models.CharField(
                choices=[("runner", "Runner"), ("viewer", "Viewer"), ("editor", "Editor"), ("guest", "Guest")],
                max_length=16,
            ),
        ),
        migrations.AddConstraint(
            model_name="rolebinding",
            constraint=models.CheckConstraint(
                condition=models.Q(("role__in", ["runner", "viewer", "editor", "guest"])), name="registry_role_is_known"
            ),
        ),
        migrations.AddConstraint(
            model_name="externalidentity",
            constraint=models.UniqueConstraint(fields=("issuer", "subject"), name="accounts_one_user_per_subject"),
        ),
        migrations.RunSQL(FORWARD, BACKWARD),
    ]

"""A catalog knows who may run, so a change to a user or a role must revise the namespaces concerned.

The database does it, because Django writes users by routes of its own (`createsuperuser`, the admin, a shell), and
one that was missed would leave a worker trusting a user who has lost access. The lock is that of `namespaces.lock`.
"""

from django.conf import settings
from django.db import migrations

FORWARD = """
CREATE FUNCTION registry_revise_every_namespace() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('ctxmesh namespaces'));
    UPDATE registry_namespace SET revision = md5(gen_random_uuid()::text);
    RETURN NULL;
END $$;

CREATE TRIGGER registry_superuser_added AFTER INSERT ON auth_user
    FOR EACH ROW WHEN (NEW.is_superuser) EXECUTE FUNCTION registry_revise_every_namespace();
CREATE TRIGGER registry_superuser_deleted AFTER DELETE ON auth_user
    FOR EACH ROW WHEN (OLD.is_superuser) EXECUTE FUNCTION registry_revise_every_namespace();
CREATE TRIGGER registry_user_changed AFTER UPDATE ON auth_user
    FOR EACH ROW WHEN ((OLD.is_active, OLD.is_superuser) <> (NEW.is_active, NEW.is_superuser))
    EXECUTE FUNCTION registry_revise_every_namespace();

CREATE FUNCTION registry_revise_bound_namespace() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('ctxmesh namespaces'));
    INSERT INTO registry_namespace (name, revision)
    SELECT name, md5(gen_random_uuid()::text)
    FROM (SELECT OLD.namespace UNION SELECT NEW.namespace) AS bound (name) WHERE name IS NOT NULL ORDER BY name
    ON CONFLICT (name) DO UPDATE SET revision = excluded.revision;
    RETURN NULL;
END $$;

CREATE TRIGGER registry_role_changed AFTER INSERT OR UPDATE OR DELETE ON registry_rolebinding
    FOR EACH ROW EXECUTE FUNCTION registry_revise_bound_namespace();
"""

BACKWARD = "DROP FUNCTION registry_revise_every_namespace, registry_revise_bound_namespace CASCADE"


class Migration(migrations.Migration):
    dependencies = [("registry", "0001_initial"), migrations.swappable_dependency(settings.AUTH_USER_MODEL)]
    operations = [migrations.RunSQL(FORWARD, BACKWARD)]

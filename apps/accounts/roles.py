"""Reading users' roles from the database."""

from collections.abc import Mapping

from django.contrib.auth.models import User

from apps.accounts.models import RoleBinding
from apps.core import fairness, prepared
from ctxmesh.roles import MAY_RUN, Caller

MAX_REMEMBERED = 100_000

_EXTERNAL_ROLE = """
    SELECT i.roles ->> %(namespace)s::text FROM accounts_externalidentity i JOIN auth_user u ON u.id = i.user_id
    WHERE u.id = %(user)s AND u.is_active
      AND NOT EXISTS (SELECT FROM registry_rolebinding WHERE user_id = u.id AND namespace = %(namespace)s)
"""


def caller_for(user: User, by_groups: Mapping[str, str] | None = None) -> Caller:
    """Return the rights of someone who has logged in to the admin, and count their request against their share."""
    fairness.claim_user(user.pk)
    if not user.is_active:
        return Caller(user.pk, user.username)
    roles = dict(RoleBinding.objects.filter(user=user).values_list("namespace", "role"))
    return Caller(user.pk, user.username, user.is_superuser).granted({**(by_groups or {}), **roles})


class Runners:
    """The ids of the users who may start runs in a namespace, for as long as its revision stays the same.

    Local users are read at once. An issuer's may be millions, so each is looked up when they are first asked for.
    """

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        bound = RoleBinding.objects.filter(namespace=namespace, role__in=MAY_RUN).values("user")
        active = User.objects.filter(is_active=True).values_list("pk", flat=True)
        self._local = frozenset(active.filter(pk__in=bound).union(active.filter(is_superuser=True)))
        self._external: set[object] = set()

    def __contains__(self, user_id: object) -> bool:
        if user_id in self._local or user_id in self._external:
            return True
        [role] = prepared.execute(_EXTERNAL_ROLE, {"user": user_id, "namespace": self._namespace}).fetchone() or [None]
        if role in MAY_RUN:  # a refusal is not kept, because gaining a role revises nothing
            if len(self._external) >= MAX_REMEMBERED:
                self._external.clear()
            self._external.add(user_id)
        return role in MAY_RUN

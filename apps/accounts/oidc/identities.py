"""The user and the roles that an issuer's claims stand for.

A request has the roles of its own token. The newest token's roles are also stored, since a run outlives its request and
must stop acting for someone who has lost access.
"""

import hashlib
import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction

from apps.accounts.models import ExternalIdentity
from apps.accounts.oidc.claims import Claims, groups_in, scopes_in
from apps.core import prepared
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller, Role

EVERYONE = "*"
MAX_USERNAME_LENGTH = 150
_WEAKEST_FIRST = (Role.GUEST, Role.VIEWER, Role.RUNNER, Role.EDITOR)

# Every request with a JWT runs this.
_USER = """
    SELECT u.id, u.username, u.is_active, u.is_superuser, i.roles::text, i.issued_at,
           (SELECT json_object_agg(namespace, role) FROM registry_rolebinding WHERE user_id = u.id)
    FROM accounts_externalidentity i JOIN auth_user u ON u.id = i.user_id
    WHERE i.issuer = %s AND i.subject = %s
"""


def roles_of(groups: Collection[str]) -> dict[str, str]:
    """Return the strongest role that CTXMESH_OIDC_ROLES gives these groups in each namespace."""
    rules = sorted(settings.OIDC_ROLES, key=lambda rule: _WEAKEST_FIRST.index(rule["role"]))
    return {rule["namespace"]: rule["role"] for rule in rules if rule["group"] == EVERYONE or rule["group"] in groups}


def caller_for(claims: Claims) -> Caller:
    """Return the user of verified claims, who is made at their first request. A role set by hand outranks a group's."""
    roles = roles_of(groups_in(claims.raw))
    user_id, username, is_active, is_superuser, stored, issued_at, by_hand = _find(claims) or _create(claims, roles)
    if not is_active:
        raise Refusal(401, "unauthenticated", "The user is deactivated.")
    # A newer token's time is stored even if its roles are the same, or one from in between could replace them.
    is_newer = claims.is_dated and claims.issued_at > issued_at
    if is_newer or (roles != json.loads(stored) and claims.issued_at >= issued_at):
        older = ExternalIdentity.objects.filter(user_id=user_id, issued_at__lte=claims.issued_at)
        older.update(roles=roles, issued_at=claims.issued_at)
    scopes = tuple(scopes_in(claims.raw))
    caller = Caller(user_id, username, is_superuser, scopes=scopes, expires_at=claims.expires_at, is_external=True)
    return caller.granted(roles | (by_hand or {}))


def _find(claims: Claims) -> tuple[Any, ...] | None:
    return prepared.execute(_USER, [settings.OIDC_ISSUER, claims.subject]).fetchone()


def _create(claims: Claims, roles: dict[str, str]) -> tuple[Any, ...]:
    for username in _usernames(claims.subject):
        # The name is taken by the same person's request of this moment, or by someone of an earlier issuer.
        with suppress(IntegrityError), transaction.atomic():
            user = User.objects.create(username=username, password=make_password(None))
            ExternalIdentity.objects.create(
                user=user, issuer=settings.OIDC_ISSUER, subject=claims.subject, roles=roles, issued_at=claims.issued_at
            )
        if found := _find(claims):
            return found
    raise Refusal(409, "conflict", "Another user has the name that this one would get.")


def _usernames(subject: str) -> list[str]:
    """Return the names that a new user can have, best first. No local user's name can hold a colon.

    Agents take what follows the colon for the subject, so that is all of it or nothing: a part could be another's.
    """
    digest = hashlib.sha256(json.dumps([settings.OIDC_ISSUER, subject]).encode()).hexdigest()[:24]
    names = f"oidc:{subject}", f"oidc-{digest}:{subject}", f"oidc-{digest}:"
    return [name for name in names if len(name) <= MAX_USERNAME_LENGTH]

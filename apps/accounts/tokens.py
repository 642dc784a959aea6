"""API tokens. A token is random enough that a plain digest protects it, and that keeps authentication cheap."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from datetime import datetime

from django.db import transaction
from django.utils import timezone
from pydantic import Field

from apps.accounts import audit, users
from apps.accounts.models import Token
from apps.core import prepared
from ctxmesh import moments, patterns
from ctxmesh.errors import Fault, Refusal, invalid, not_found
from ctxmesh.jsontext import Json
from ctxmesh.resources.conditions import timestamp
from ctxmesh.roles import Caller
from ctxmesh.shapes import Shape
from ctxmesh.specs.text import Scope

MARK = "ctxm_"
PREFIX_LENGTH = len(MARK) + 11
MAX_SCOPES = 100

# Every request runs this, and the ORM would spend several times longer building it than PostgreSQL does answering.
_CALLER = """
    SELECT u.id, u.username, u.is_superuser, t.scopes, t.expires_at,
           (SELECT json_object_agg(namespace, role) FROM registry_rolebinding WHERE user_id = u.id)
    FROM registry_token t JOIN auth_user u ON u.id = t.user_id
    WHERE t.digest = %s AND t.revoked_at IS NULL AND u.is_active
"""


class _Grant(Shape):
    scopes: list[Scope] = Field(max_length=MAX_SCOPES)


@transaction.atomic
def issue(
    username: str,
    namespace: str | None = None,
    role: str | None = None,
    scopes: Sequence[str] = (),
    superuser: bool = False,
    caller: Caller | None = None,
    expires: str | None = None,
) -> str:
    """Return a new token, which cannot be shown again. The role goes to the user, and so to all of their tokens."""
    users.require_superuser(caller)
    if (namespace is None) != (role is None):
        raise invalid("The token is malformed", [Fault(("role",), "a role and a namespace go together")])
    grant = _Grant.parse({"scopes": list(dict.fromkeys(scopes))}, "The token")
    expires_at = None if expires is None else _expiry(expires)
    user = users.ensure(username)
    if not user.is_active:
        raise Refusal(409, "user_inactive", f"The user {username!r} is deactivated, so a token would open nothing.")
    if superuser:
        users.set_superuser(caller, user, True)
    if namespace is not None:
        users.set_role(caller, user, namespace, role)
    token = f"{MARK}{secrets.token_hex(28)}"
    row = Token.objects.create(
        user=user, prefix=token[:PREFIX_LENGTH], digest=digest(token), scopes=grant.scopes, expires_at=expires_at
    )
    detail = {"user": username, "scopes": grant.scopes, **({"expiresAt": timestamp(expires_at)} if expires_at else {})}
    audit.record(caller, "create_token", namespace or "", f"Token/{row}", detail)
    return token


@transaction.atomic
def revoke(token: str, caller: Caller | None = None) -> None:
    """Revoke a token, given whole or by its prefix. Anyone may revoke their own."""
    prefix = token[:PREFIX_LENGTH]
    row = Token.objects.filter(prefix=prefix).select_related("user").first() if prefix.isprintable() else None
    if row is None or (caller and not caller.is_superuser and caller.user_id != row.user_id):
        raise not_found(f"The token {prefix!r}")
    if Token.objects.filter(pk=row.pk, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record(caller, "revoke_token", "", f"Token/{row}", {"user": row.user.username})


def caller_for(token: str) -> Caller | None:
    """Return the token's user with their roles, or None if it is unknown or revoked. Refuse an expired one."""
    row = prepared.execute(_CALLER, [digest(token)]).fetchone()
    if row is None:
        return None
    user_id, username, is_superuser, scopes, expires_at, roles = row
    if expires_at and expires_at <= timezone.now():
        raise expired(expires_at)
    return Caller(user_id, username, is_superuser, scopes=tuple(scopes), expires_at=expires_at).granted(roles or {})


def well_formed_scopes(words: Sequence[Json]) -> list[str]:
    """Return those of another issuer's scopes that a token of ours could have."""
    fitting = (
        word for word in words if isinstance(word, str) and len(word) <= 200 and re.fullmatch(patterns.SCOPE, word)
    )
    return list(dict.fromkeys(fitting))[:MAX_SCOPES]


def expired(at: datetime) -> Refusal:
    return Refusal(401, "unauthenticated", f"The token expired at {timestamp(at)}. Get a new one.")


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _expiry(text: str) -> datetime:
    if (moment := moments.parse(text, "from now")) and moment > timezone.now():
        return moment
    wanted = "in the future" if moment else "a duration such as 90m, 12h or 30d, or a date such as 2030-01-31"
    raise invalid("The token is malformed", [Fault(("expires",), f"should be {wanted}")])

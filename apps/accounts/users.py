"""Changing users and their roles. Triggers revise the catalogs concerned (migration 0002).

`caller` is None for a command run on the server.
"""

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction

from apps.accounts import audit
from apps.accounts.models import ExternalIdentity, RoleBinding
from ctxmesh.errors import Fault, Refusal, invalid, not_found
from ctxmesh.roles import Caller, Role
from ctxmesh.shapes import Name, Shape


class _Binding(Shape):
    namespace: Name


def find(username: str) -> User:
    user = User.objects.filter(username=username).first() if username.isprintable() else None
    if user is None:
        raise not_found(f"The user {username!r}")
    return user


def ensure(username: str) -> User:
    """Return the user, made if need be. A new one is staff, and can open the admin once they are given a password."""
    require_local(username)
    try:
        User._meta.get_field("username").clean(username, None)
    except ValidationError as error:
        raise invalid("The user cannot be made", [Fault(("username",), each) for each in error.messages]) from None
    user, _ = User.objects.get_or_create(
        username=username, defaults={"is_staff": True, "password": make_password(None)}
    )
    return user


@transaction.atomic
def set_role(caller: Caller | None, user: User, namespace: str, role: str | None) -> None:
    """Give the user a role in place of any that they had there. None takes it away."""
    require_superuser(caller)
    _Binding.parse({"namespace": namespace}, "The role")
    if role not in (*list(Role), None):
        raise invalid("The role is malformed", [Fault(("role",), f"should be one of {', '.join(list(Role))}")])
    binding = RoleBinding.objects.filter(user=user, namespace=namespace)
    if binding.values_list("role", flat=True).first() == role:
        return
    if role:
        RoleBinding.objects.update_or_create(user=user, namespace=namespace, defaults={"role": role})
    else:
        binding.delete()
    audit.record(caller, "set_role", namespace, f"User/{user.username}", {"role": role})


def set_active(caller: Caller | None, user: User, active: bool) -> None:
    """Switch a user on or off. An inactive one's tokens open nothing, and their runs start no further sub-run."""
    _set_flag(caller, user, "is_active", active)


def set_superuser(caller: Caller | None, user: User, superuser: bool) -> None:
    _set_flag(caller, user, "is_superuser", superuser)


def require_local(username: str) -> None:
    """Refuse a token or a password to a user of an issuer, since it would outlive their access there."""
    if username.isprintable() and ExternalIdentity.objects.filter(user__username=username).exists():
        raise Refusal(409, "external_user", f"{username!r} signs in at an issuer, and has no token or password here.")


def require_superuser(caller: Caller | None) -> None:
    if caller and not caller.is_superuser:
        raise Refusal(403, "forbidden", "Only a superuser may manage users, roles and other people's tokens.")


@transaction.atomic
def _set_flag(caller: Caller | None, user: User, flag: str, value: bool) -> None:
    require_superuser(caller)
    setattr(user, flag, value)
    if User.objects.filter(pk=user.pk).exclude(**{flag: value}).update(**{flag: value}):
        audit.record(caller, "set_user", "", f"User/{user.username}", {flag: value})

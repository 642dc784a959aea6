"""This module finds the rights of whoever is logged in."""

from typing import cast

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Q
from django.http import HttpRequest

from apps.accounts.oidc import identities
from apps.accounts.roles import caller_for
from apps.registry.models import Namespace
from ctxmesh.roles import Caller

_SIGNED_IN = "signed_in"


def caller_of(request: HttpRequest) -> Caller:
    """Return the logged-in user as a caller, reading their roles once for each request."""
    if "caller" not in vars(request):
        vars(request)["caller"] = caller_for(cast(User, request.user), _roles_by_groups(request))
    return cast(Caller, vars(request)["caller"])


def remember_groups(request: HttpRequest, groups: list[str]) -> None:
    """Keep the groups that someone has signed in with. What they give is worked out anew for each request."""
    request.session[_SIGNED_IN] = {"issuer": settings.OIDC_ISSUER, "groups": groups}


def readable(caller: Caller) -> Q:
    """Return a filter for what every role in a namespace may read."""
    return Q() if caller.is_superuser else Q(namespace__in=list(caller.roles))


def namespaces(caller: Caller) -> list[str]:
    if not caller.is_superuser:
        return sorted(caller.roles)
    return list(Namespace.objects.order_by("name").values_list("name", flat=True))


def _roles_by_groups(request: HttpRequest) -> dict[str, str]:
    signed_in = request.session.get(_SIGNED_IN)
    return identities.roles_of(signed_in["groups"]) if signed_in and signed_in["issuer"] == settings.OIDC_ISSUER else {}

"""This module finds the rights of whoever is logged in."""

from typing import cast

from django.contrib.auth.models import User
from django.db.models import Q
from django.http import HttpRequest

from apps.accounts.roles import caller_for
from apps.registry.models import Namespace
from ctxmesh.roles import Caller


def caller_of(request: HttpRequest) -> Caller:
    """Return the logged-in user as a caller, reading their roles once for each request."""
    if "caller" not in vars(request):
        vars(request)["caller"] = caller_for(cast(User, request.user))
    return cast(Caller, vars(request)["caller"])


def readable(caller: Caller) -> Q:
    """Return a filter for what every role in a namespace may read."""
    return Q() if caller.is_superuser else Q(namespace__in=list(caller.roles))


def namespaces(caller: Caller) -> list[str]:
    if not caller.is_superuser:
        return sorted(caller.roles)
    return list(Namespace.objects.exclude(name="").order_by("name").values_list("name", flat=True))

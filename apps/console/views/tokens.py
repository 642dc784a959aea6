"""These views manage API tokens. Anyone sees and revokes their own; a superuser makes them, and sees all."""

from django.contrib import messages
from django.contrib.auth.models import User
from django.db.models import Q
from django.http import HttpRequest, HttpResponse

from apps.accounts import tokens, users
from apps.accounts.models import Token
from apps.console import filters
from apps.console.filters import Filter, FilterBar
from apps.console.listing import page_of
from apps.console.names import Names
from apps.console.pages import back, render
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List tokens, or issue one.

    A new token is shown in the response, so that it passes through no cookie or session.
    """
    issued = None
    if request.method == "POST":
        users.require_superuser(caller)
        username = request.POST.get("user", "").strip()
        if not User.objects.filter(username=username).exists():
            raise Refusal(422, "invalid", f"There is no user {username!r}. Add them under Users first.")
        scopes, expires = request.POST.get("scopes", "").split(), request.POST.get("expires", "").strip() or None
        issued = tokens.issue(username, scopes=scopes, caller=caller, expires=expires)
    rows = Token.objects.select_related("user")
    if not caller.is_superuser:
        rows = rows.filter(user_id=caller.user_id)
    by_owner = filters.by_name("user", "Owner", Names.of_users(caller), "user__username")
    by_id = Filter("id", "Id", lambda text: Q(prefix__icontains=text.removeprefix("Token/")[: tokens.PREFIX_LENGTH]))
    bar = FilterBar(request, rows, [by_owner, by_id] if caller.is_superuser else [by_id])
    return render(request, "tokens", "Tokens", page=page_of(request, bar.rows, ["-id"]), bar=bar, issued=issued)


def revoke(request: HttpRequest, caller: Caller, prefix: str) -> HttpResponse:
    tokens.revoke(prefix, caller)
    messages.success(request, "The token is revoked.")
    return back(request)

"""These views let a superuser manage users and their roles."""

from urllib.parse import parse_qsl, urlencode

from django.contrib import messages
from django.contrib.auth import password_validation, update_session_auth_hash
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.accounts import audit, users
from apps.accounts.models import AuditEntry
from apps.console.conflicts import Change, Conflict
from apps.console.filters import Filter, FilterBar
from apps.console.listing import page_of
from apps.console.names import users_like
from apps.console.pages import back, render
from apps.console.visitors import namespaces
from ctxmesh.errors import Refusal, not_found
from ctxmesh.roles import Caller, Role


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    users.require_superuser(caller)
    rows = User.objects.select_related("identity").prefetch_related("role_bindings")
    bar = FilterBar(request, rows, [Filter("name", "Name", users_like)])
    return render(request, "users", "Users", page=page_of(request, bar.rows, ["username"]), bar=bar)


def show(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    person = _find(caller, id)
    bindings = person.role_bindings.order_by("namespace")
    context = {"person": person, "bindings": bindings, "roles": list(Role), "namespaces": namespaces(caller)}
    return render(request, "user", person.username, status=200, seen=urlencode(_rights(person)), **context)


@transaction.atomic
def create(request: HttpRequest, caller: Caller) -> HttpResponse:
    users.require_superuser(caller)
    username = request.POST.get("username", "").strip()
    if User.objects.filter(username=username).exists():
        raise Refusal(409, "conflict", f"The name {username!r} is taken, so no user was made.")
    person = users.ensure(username)
    audit.record(caller, "create_user", "", f"User/{person}")
    return redirect("admin:user", person.pk)


@transaction.atomic
def set_role(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    namespace, role = request.POST.get("namespace", "").strip(), request.POST.get("role") or None
    users.set_role(caller, _as_seen(request, caller, id), namespace, role)
    return back(request)


@transaction.atomic
def set_standing(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    person = _as_seen(request, caller, id)
    if person.pk == caller.user_id:
        raise Refusal(409, "conflict", "Another superuser has to change your standing, so that one is always left.")
    users.set_active(caller, person, "active" in request.POST)
    users.set_superuser(caller, person, "superuser" in request.POST)
    messages.success(request, "Saved.")
    return back(request)


@transaction.atomic
def set_password(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    person, password = _find(caller, id), request.POST.get("password", "")
    users.require_local(person.username)
    try:
        password_validation.validate_password(password, person)
    except ValidationError as error:
        raise Refusal(422, "invalid", " ".join(error.messages)) from None
    person.set_password(password)
    person.save(update_fields=["password"])
    audit.record(caller, "set_password", "", f"User/{person}")
    update_session_auth_hash(request, person)
    messages.success(request, f"{person} can log in with the new password.")
    return back(request)


def _as_seen(request: HttpRequest, caller: Caller, id: int) -> User:
    """Lock the user for this transaction, and refuse if their rights are no longer those that the page showed."""
    person = _find(caller, id)
    person.refresh_from_db(from_queryset=User.objects.select_for_update(no_key=True))
    seen, rights = dict(parse_qsl(request.POST.get("seen", ""))), _rights(person)
    if seen and seen != rights:
        entry = AuditEntry.objects.filter(target=f"User/{person}", action__in=["set_user", "set_role"]).last()
        author = (entry.username or "the server") if entry else "Someone"
        raise Conflict([Change(f"{author} changed {person}", entry.at if entry else None, seen, rights)])
    return person


def _rights(person: User) -> dict[str, str]:
    roles = {f"role in {each.namespace}": each.role for each in person.role_bindings.order_by("namespace")}
    standing = "active" if person.is_active else "deactivated"
    return {"standing": standing, "rank": "superuser" if person.is_superuser else "user", **roles}


def _find(caller: Caller, id: int) -> User:
    users.require_superuser(caller)
    if person := User.objects.filter(pk=id).first():
        return person
    raise not_found("The user")

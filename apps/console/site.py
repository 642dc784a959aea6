"""The admin site is Django's login and sessions, inside Unfold's frame.

No model is registered with it. A ModelAdmin would save rows past the services that keep conditions, catalogs and the
audit log true, and would judge by Django's permissions where the API judges by namespace roles.
"""

from typing import Any, cast

from allauth.core import ratelimit
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import User
from django.core.exceptions import NON_FIELD_ERRORS
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from unfold.sites import UnfoldAdminSite

from apps.accounts import audit
from apps.console import logins, navigation
from apps.console.visitors import caller_of


class ConsoleSite(UnfoldAdminSite):  # type: ignore[misc]
    login_form = logins.LoginForm
    login_template = "console/login.html"
    password_change_template = "console/password.html"

    def has_permission(self, request: HttpRequest) -> bool:
        return bool(super().has_permission(request)) and not caller_of(request).is_only_a_guest

    def login(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        response: HttpResponse = super().login(
            request, {"has_single_sign_on": bool(settings.OIDC_CLIENT_ID), **(extra_context or {})}
        )
        form = getattr(response, "context_data", {}).get("form")
        if form and form.has_error(NON_FIELD_ERRORS, logins.THROTTLED):
            response.status_code = 429
            response["Retry-After"] = settings.LOGIN_WINDOW_SECONDS
        elif request.method == "POST" and isinstance(response, HttpResponseRedirect):
            logins.remember_device(request, response)
        return response

    def password_change(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        """Record a change of password, and limit attempts at one.

        The form asks for the old one, so whoever finds a session open could guess at it here.
        """
        if request.method == "POST" and not ratelimit.consume(request, action="change_password"):
            messages.error(request, logins.TOO_MANY)
            return HttpResponseRedirect(request.path)
        before = cast(User, request.user).password
        with transaction.atomic():
            response: HttpResponse = super().password_change(request, extra_context)
            if cast(User, request.user).password != before:
                audit.record(caller_of(request), "set_password", "", f"User/{request.user}")
        return response

    def get_sidebar_list(self, request: HttpRequest) -> list[dict[str, Any]]:
        return navigation.sidebar(caller_of(request), request.path)


site = ConsoleSite()

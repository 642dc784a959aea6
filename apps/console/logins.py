"""This module limits the guessing of passwords.

A guess is counted before its password is hashed, so guesses that arrive together cannot pass the count. A browser that
has logged in as a user keeps a signed cookie and is counted apart, so that strangers cannot lock its user out. OWASP
calls this a device cookie.
"""

import secrets
from datetime import timedelta
from ipaddress import IPv6Address, IPv6Network
from typing import Any

from allauth.core import ratelimit
from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from unfold.forms import AuthenticationForm

from apps.accounts.roles import caller_for

THROTTLED = "throttled"
TOO_MANY = f"There have been too many attempts. Try again in {settings.LOGIN_WINDOW_SECONDS // 60} minutes."
DEVICE_COOKIE = "ctxmesh_device"
DEVICE_COOKIE_AGE = timedelta(days=365)


class LoginForm(AuthenticationForm):  # type: ignore[misc]
    def clean(self) -> dict[str, Any]:
        if not (username := self.cleaned_data.get("username")) or not self.cleaned_data.get("password"):
            return dict(self.cleaned_data)
        limits = _limits(self.request, username)
        # In order, up to the first that is spent: one address or browser alone cannot spend a user's whole allowance.
        if not all(ratelimit.consume(self.request, action=action, key=key) for action, key in limits.items()):
            raise ValidationError(TOO_MANY, THROTTLED)
        cleaned: dict[str, Any] = super().clean()
        limits.pop("login_address", None)  # or one valid account would buy endless guesses at the others
        for action, key in limits.items():
            ratelimit.clear(self.request, action=action, key=key)
        return cleaned

    def confirm_login_allowed(self, user: User) -> None:
        super().confirm_login_allowed(user)
        if caller_for(user).is_only_a_guest:
            raise ValidationError(no_role(user.username), "guest")


def no_role(username: str) -> str:
    return f"{username} has no role that opens the admin."


def remember_device(request: HttpRequest, response: HttpResponse) -> None:
    """Mark the browser as one in which the request's user has logged in."""
    response.set_signed_cookie(
        DEVICE_COOKIE,
        secrets.token_urlsafe(),
        salt=request.user.get_username(),
        max_age=DEVICE_COOKIE_AGE,
        path=request.path,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Strict",
    )


def _limits(request: HttpRequest, username: str) -> dict[str, str]:
    """Return the entries of ACCOUNT_RATE_LIMITS that a guess counts against, each with the key that it counts under."""
    if device := request.get_signed_cookie(DEVICE_COOKIE, None, salt=username, max_age=DEVICE_COOKIE_AGE):
        return {"login_device": device, "login_user_known_devices": username}
    address = network_of(request)
    return {"login_address": address, "login_user_at_address": f"{username} {address}", "login_user": username}


def network_of(request: HttpRequest) -> str:
    return _network(request.META.get("REMOTE_ADDR", ""))


def _network(address: str) -> str:
    """Return the key that an address counts under. An IPv6 client can pick any address in its /64, so those are one."""
    try:
        parsed = IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or IPv6Network((int(parsed), 64), strict=False))

"""Bearer tokens in the API. Each kind of token has a subclass of `BearerAuthentication`, named in the settings."""

from typing import TYPE_CHECKING, cast

from django.conf import settings
from django.http import HttpRequest
from rest_framework.authentication import BaseAuthentication
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.settings import api_settings

from apps.core import fairness
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller

if TYPE_CHECKING:
    from rest_framework.views import APIView  # which imports this module, through the settings


class BearerAuthentication(BaseAuthentication):
    """Sets `request.user` to a `Caller`, and `request.auth` to the token."""

    def caller_for(self, token: str) -> Caller | None:
        """Return the token's user, or None to leave the token to the next class."""
        raise NotImplementedError

    def authenticate(self, request: Request) -> tuple[Caller, str] | None:
        token = bearer(request)
        if (caller := self.caller_for(token)) is None:
            return None
        fairness.claim_user(caller.user_id)
        return caller, token


class HasCaller(BasePermission):
    """Every view has this permission unless it says otherwise. The services then check the caller's roles."""

    def has_permission(self, request: Request, view: "APIView") -> bool:
        return isinstance(request.user, Caller)


def bearer(request: HttpRequest) -> str:
    """Return the request's bearer token, or refuse a request that has none."""
    return token_in(request.META.get("HTTP_AUTHORIZATION", ""))


def token_in(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Refusal(401, "unauthenticated", "Send a token in the header `Authorization: Bearer <token>`.")
    return token.strip()


def authenticate(token: str) -> Caller:
    """Return a token's user where there is no view to do it, as when a stream checks its reader again."""
    for kind in cast(list[type[BearerAuthentication]], api_settings.DEFAULT_AUTHENTICATION_CLASSES):
        if caller := kind().caller_for(token):
            fairness.claim_user(caller.user_id)
            return caller
    raise unknown_token()


def unknown_token() -> Refusal:
    source = f"Get one from {settings.OIDC_ISSUER}." if settings.OIDC_AUDIENCE else "`ctxmesh token create` makes one."
    return Refusal(401, "unauthenticated", f"The token is unknown or revoked. {source}")

"""Who a request comes from."""

from importlib import import_module

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest

from apps.accounts import keys, tokens
from apps.accounts.oidc import claims, identities
from apps.core.authentication import BearerAuthentication, authenticate, bearer
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller


class TokenAuthentication(BearerAuthentication):
    """Accepts the tokens that `ctxmesh token create` makes."""

    def caller_for(self, token: str) -> Caller | None:
        return tokens.caller_for(token) if token.startswith(tokens.MARK) else None


class OidcAuthentication(BearerAuthentication):
    """Accepts the JWTs that the issuer in the settings makes for this API."""

    def caller_for(self, token: str) -> Caller | None:
        if settings.OIDC_AUDIENCE and claims.is_from_issuer(token):
            return identities.caller_for(claims.verify(token, settings.OIDC_AUDIENCE))
        return None


def uploader(request: HttpRequest) -> str:
    """Name the sender of a body that has not been read yet, or refuse. The view still checks what they may do."""
    if request.path.startswith("/admin/"):
        store = import_module(settings.SESSION_ENGINE).SessionStore
        request.session = store(request.COOKIES.get(settings.SESSION_COOKIE_NAME))
        if not (user := auth.get_user(request)).is_authenticated:
            raise Refusal(401, "unauthenticated", "Log in again, and then send this.")
        return f"user {user.pk}"
    token = bearer(request)
    try:
        return f"user {authenticate(token).user_id}"
    except Refusal:
        if token.count(".") != 2 or claims.is_from_issuer(token):  # so it is no run token
            raise
    return f"namespace {keys.verify(token)['aud'].partition('/')[0]}"

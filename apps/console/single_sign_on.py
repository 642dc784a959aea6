"""Signing in to the admin at the OpenID Connect issuer.

allauth runs the authorization code flow, with its state and PKCE. The ID token is checked, and its user found, as the
API's tokens are. So a person is one user in both, and allauth stores no account of its own.
"""

import asyncio
import io
import logging
from collections import OrderedDict
from datetime import timedelta
from typing import Any, NoReturn, cast

import aiohttp
import requests
from allauth.core import ratelimit
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialApp, SocialLogin, SocialToken
from allauth.socialaccount.providers.oauth2.views import OAuth2CallbackView
from allauth.socialaccount.providers.openid_connect.provider import OpenIDConnectProvider
from allauth.socialaccount.providers.openid_connect.views import OpenIDConnectOAuth2Adapter
from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.models import User
from django.db import connection
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST
from yarl import URL

from apps.accounts.oidc import claims, discovery, identities
from apps.console import logins, visitors
from ctxmesh import dialing, outbound
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json

logger = logging.getLogger(__name__)

SESSION_LIFE = timedelta(hours=8)
"""A session has the groups that it began with, so this bounds how long it outlasts a change at the issuer."""


@never_cache
@require_POST
def start(request: HttpRequest) -> HttpResponse:
    """Send the browser to the issuer."""
    provider = _provider(request)
    if not ratelimit.consume(request, action="single_sign_on", key=logins.network_of(request)):
        return _turn_back(request, logins.TOO_MANY)
    request.session.clear_expired()  # anyone can leave a session behind here
    wanted = request.POST.get("next", "")
    try:
        offered = _metadata().get("scopes_supported") or ()
        scope = ["openid", "profile", "email", *(["groups"] if "groups" in offered else [])]
        next_url = wanted if url_has_allowed_host_and_scheme(wanted, None) else None
        return cast(HttpResponse, provider.redirect(request, "login", next_url, scope=scope))
    except Refusal as refusal:
        return _turn_back(request, refusal.message)


@never_cache
@require_GET
def callback(request: HttpRequest) -> HttpResponse:
    """Take the browser back from the issuer. It ends in one of `Adapter`'s hooks."""
    try:
        return cast(
            HttpResponse, OAuth2CallbackView.adapter_view(_provider(request).get_oauth2_adapter(request))(request)
        )
    except Refusal as refusal:
        return _turn_back(request, refusal.message)


class Adapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    """allauth's hooks. The settings name this class."""

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> NoReturn:
        verified: claims.Claims = sociallogin.verified_claims
        caller = identities.caller_for(verified)
        if not (caller.roles or caller.is_superuser):
            raise Refusal(403, "forbidden", logins.no_role(caller.username))
        # Staff are told apart by these, since a subject is often just a number.
        email, name = (_text(verified.raw.get(claim)) for claim in ("email", "name"))
        User.objects.filter(pk=caller.user_id).update(is_staff=True, email=email, first_name=name)
        auth.login(request, User.objects.get(pk=caller.user_id))
        visitors.remember_groups(request, claims.groups_in(verified.raw))
        request.session.set_expiry(timezone.now() + SESSION_LIFE)
        raise ImmediateHttpResponse(redirect(sociallogin.get_redirect_url(request) or "admin:index"))

    def on_authentication_error(
        self, request: HttpRequest, provider: Any, exception: Exception | None = None, **_: Any
    ) -> NoReturn:
        if exception:
            message = "The sign-in service did not confirm this. Try again; the server's log has the cause."
        else:
            message = "The sign-in was turned down, or it is too old. Try again."
        raise ImmediateHttpResponse(_turn_back(request, message))

    def get_requests_session(self) -> requests.Session:
        connection.close()  # back to the pool, or a slow issuer would keep it from other requests
        session = requests.Session()
        session.trust_env, session.adapters = False, OrderedDict({"": _UnderPolicy()})
        return session


class _UnderPolicy(requests.adapters.BaseAdapter):
    """Sends allauth's requests as the platform sends its own: under the outbound policy, and with a deadline."""

    def send(self, request: requests.PreparedRequest, *_: Any, **__: Any) -> requests.Response:
        headers = {name: str(value) for name, value in request.headers.items()}
        asking = discovery.ask(str(request.url), str(request.method), headers, request.body)
        try:
            content = asyncio.run(asyncio.wait_for(asking, discovery.TIMEOUT_SECONDS))
        except (aiohttp.ClientError, OSError, ValueError, dialing.TooLarge) as error:
            # Only a ValueError's text is the platform's own. The others' can quote the request's headers.
            cause = str(error) if type(error) is ValueError else type(error).__name__
            logger.warning("A sign-in failed at %s: %s", settings.OIDC_ISSUER, cause)
            raise requests.ConnectionError from None
        response = requests.Response()
        response.status_code, response.raw, response.request = 200, io.BytesIO(content), request
        response.headers["Content-Type"] = "application/json"
        return response

    def close(self) -> None:
        pass


class _Flow(OpenIDConnectOAuth2Adapter):  # type: ignore[misc]
    @property
    def openid_config(self) -> dict[str, Json]:
        return _metadata()

    def get_provider(self) -> OpenIDConnectProvider:
        return _provider(self.request)

    def get_callback_url(self, request: HttpRequest, app: SocialApp) -> str:
        return str(URL(settings.PUBLIC_URL).with_path(reverse("admin:sso_callback")))

    def complete_login(self, request: HttpRequest, app: SocialApp, token: SocialToken, **kwargs: Any) -> SocialLogin:
        verified = claims.verify(str(kwargs["response"].get("id_token")), app.client_id)
        # Some issuers keep the ID token small, and tell the rest only when asked.
        if settings.OIDC_GROUPS_CLAIM not in verified.raw and outbound.is_secure(self.profile_url):
            more = self._fetch_user_info(token.token)
            if isinstance(more, dict) and more.get("sub") == verified.subject:
                verified.raw.update(more | verified.raw)
        # allauth is given no claim, so that it matches no local user, not even by an email address.
        login = self.get_provider().sociallogin_from_response(request, {"id_token": {"sub": "anyone"}})
        login.verified_claims = verified
        return login


class _Provider(OpenIDConnectProvider):  # type: ignore[misc]
    oauth2_adapter_class = _Flow
    pkce_enabled_default = True


def _provider(request: HttpRequest) -> OpenIDConnectProvider:
    if not settings.OIDC_CLIENT_ID:
        raise Http404
    credentials = {"client_id": settings.OIDC_CLIENT_ID, "secret": settings.OIDC_CLIENT_SECRET}
    return _Provider(request, SocialApp(provider=_Provider.id, provider_id="issuer", **credentials))


def _metadata() -> dict[str, Json]:
    connection.close()
    issuer = discovery.current()
    metadata = (issuer.known or issuer.refresh()).metadata
    if not all(outbound.is_secure(str(metadata.get(f"{name}_endpoint"))) for name in ("authorization", "token")):
        raise Refusal(502, "unavailable", "The sign-in service names no https:// address at which to sign in.")
    return {"userinfo_endpoint": "", **metadata}


def _text(claim: Json) -> str:
    return claim[:150] if isinstance(claim, str) and claim.isprintable() else ""


def _turn_back(request: HttpRequest, message: str) -> HttpResponse:
    messages.error(request, message)
    return redirect("admin:login")

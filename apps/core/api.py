"""The base of every API view, the one shape of an error, and routes. The settings name the classes that DRF uses."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, cast

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, SuspiciousOperation
from django.db import InterfaceError, OperationalError
from django.http import Http404, HttpResponse, HttpResponseBase
from django.urls import URLPattern
from django.urls.resolvers import RoutePattern
from rest_framework.exceptions import APIException, NotAuthenticated
from rest_framework.permissions import AllowAny
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.core import fairness
from apps.core.authentication import unknown_token
from apps.core.openapi import query_parameters
from ctxmesh import guests, jsontext, limits
from ctxmesh.engine.store import Gone
from ctxmesh.engine.transaction import NewerVersion
from ctxmesh.errors import Fault, Refusal, did_you_mean, invalid, not_found
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller, closed_to_guests
from ctxmesh.shapes import MAX_FAULTS

logger = logging.getLogger(__name__)


class ApiView(APIView):
    """A view that takes a token. Its handlers return a dict (200) or a response, or raise a `Refusal`."""

    open_to_guests: tuple[str, ...] = ()
    """The methods that a guest may use. Their handlers must show a guest only what `ctxmesh.guests` lets through."""
    _namespace: str | None = None
    _guest_in: frozenset[str] = frozenset()
    """The namespaces in which this request has been admitted as a guest's."""

    @property
    def caller(self) -> Caller:
        return cast(Caller, self.request.user)

    def claim(self, namespace: str) -> None:
        """Count this request against the namespace's share of the threads, before it changes anything."""
        self._namespace = namespace
        if self.caller.can_read(namespace):
            fairness.claim_namespace(namespace)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        self._admit_or_refuse_guest(request)
        # PostgreSQL cannot compare text with a NUL, and no name has one.
        if "\0" in request.path:
            raise not_found("The path")
        if query := request.META.get("QUERY_STRING"):
            if "%00" in query:
                raise Refusal(422, "invalid", "The query holds a NUL character.")
            self._refuse_unknown_parameters(request)
        if "namespace" in kwargs:
            self.claim(kwargs["namespace"])

    def _admit_or_refuse_guest(self, request: Request) -> None:
        if isinstance(caller := request.user, Caller) and caller.guest_in:
            if request.method in self.open_to_guests:
                request.user, self._guest_in = cast(Any, caller.admitted()), caller.guest_in
            elif caller.is_only_a_guest:
                raise closed_to_guests("This route")

    def handle_exception(self, exc: Exception) -> Response:
        """Keep a refusal's text from someone who may be acting as a guest. On other routes they have no such role."""
        is_guest = self._guest_in and self._namespace in (None, *self._guest_in)
        return super().handle_exception(guests.refusal(exc) if is_guest and isinstance(exc, Refusal) else exc)

    def _refuse_unknown_parameters(self, request: Request) -> None:
        """Refuse what is not documented: a mistyped filter must not list everything, nor a mistyped `dryRun` store."""
        if request.method not in self.allowed_methods:
            return  # the answer is 405
        known = query_parameters(getattr(self, request.method.lower()))
        if known is None and request.method not in ("GET", "HEAD"):
            return  # a launcher's route, which must serve launchers of other versions
        unknown = [name for name in request.query_params if name not in (known or ())][:MAX_FAULTS]
        choices = f" (this route takes {', '.join(known) if known else 'none'})"
        faults = [
            Fault((name[:100],), f"unknown parameter{did_you_mean(name, known or ()) or choices}") for name in unknown
        ]
        if faults:
            raise invalid("The query is malformed", faults)

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(response, HttpResponseBase):
            response = Response(response)
        elif response.status_code == 405:
            response["Allow"] = ", ".join(self.allowed_methods)
        return super().finalize_response(request, response, *args, **kwargs)

    @property
    def default_response_headers(self) -> dict[str, str]:
        return {}  # DRF would send `Allow` with every response


class PublicView(ApiView):
    """A view that takes no API token, and so has no `caller`."""

    authentication_classes = ()
    permission_classes = (AllowAny,)
    throttle_classes = ()


def exception_handler(error: Exception, context: Mapping[str, Any]) -> HttpResponse:
    """Answer whatever a view has raised. DRF calls this."""
    return error_response(error)


def json_response(body: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> HttpResponse:
    content = jsontext.dumps(body)
    response = HttpResponse(content, content_type="application/json", status=status, headers=headers)
    response["Content-Length"] = len(content)
    return response


def error_response(error: Exception) -> HttpResponse:
    refusal = as_refusal(error)
    response = json_response(refusal.body(), refusal.status)
    if refusal.status == 401:
        response["WWW-Authenticate"] = "Bearer"
    if refusal.status == 408:
        response["Connection"] = "close"
    if refusal.retry_after is not None:
        response["Retry-After"] = refusal.retry_after
    return response


def as_refusal(error: Exception) -> Refusal:
    """Return what a client is told of an exception. One that is not expected is logged."""
    match error:
        case Refusal():
            return error
        case NotAuthenticated():
            return unknown_token()
        case APIException():
            return Refusal(error.status_code, error.default_code, str(error.detail))
        case Http404():
            return not_found("The path")
        case Gone():
            return not_found("The run or the conversation")
        case RequestDataTooBig():
            limit = limits.in_words(settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
            return Refusal(413, "too_large", f"The request is larger than the limit of {limit}.")
        case NewerVersion():
            return Refusal(503, "unavailable", "This needs a newer version of ctxmesh than this server.", retry_after=1)
        case SuspiciousOperation():
            return Refusal(400, "bad_request", str(error))
        case OperationalError() | InterfaceError():
            logger.warning("The database did not answer: %s", error)
            return Refusal(503, "unavailable", "The database cannot be reached. Try again shortly.", retry_after=1)
    logger.error("A request failed", exc_info=error)
    return Refusal(500, "internal_error", "The server failed. Its log has the cause.")


class _SlashOptional(RoutePattern):
    def match(self, path: str) -> Any:
        return super().match(path.removesuffix("/"))


def route(pattern: str, view: type[APIView] | Callable[..., Any], name: str | None = None) -> URLPattern:
    """Return a URL pattern as Django's `path` does, but one that matches with a trailing slash too."""
    callback = view.as_view() if isinstance(view, type) and issubclass(view, APIView) else view
    return URLPattern(_SlashOptional(pattern, name=name, is_endpoint=True), callback, name=name)

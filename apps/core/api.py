"""What every API view shares: the bearer token, JSON in and out, the one shape of an error, and pages."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from django.conf import settings
from django.core import signing
from django.core.exceptions import RequestDataTooBig, SuspiciousOperation
from django.db import InterfaceError, OperationalError
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern
from django.urls.resolvers import RoutePattern
from rest_framework.exceptions import APIException
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from apps.accounts import ratelimit, tokens
from apps.core.openapi import query_parameters
from ctxmesh import jsontext, limits
from ctxmesh.engine.transaction import NewerVersion
from ctxmesh.errors import Fault, Refusal, did_you_mean, invalid, not_found
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.shapes import MAX_FAULTS

logger = logging.getLogger(__name__)

DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 100, 1000


class JsonRequest(Request):
    @cached_property
    def data(self) -> Json:
        """The body as JSON, whatever its Content-Type says: `curl -d` sends the wrong one."""
        try:
            return jsontext.loads(self._request.body or b"{}")
        except jsontext.JsonError as error:
            raise Refusal(422, "invalid", f"The body {error}.") from None


class ApiView(APIView):
    """A handler returns a dict (200), a `Response(data, status)` or any Django response, or raises a `Refusal`."""

    public = False
    """True for a view that takes no API token, and so has no `caller`."""
    caller: Caller

    def initialize_request(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Request:
        return JsonRequest(request)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        if not self.public:
            self.caller = authenticate(request)
        # PostgreSQL cannot compare text with a NUL, and no name has one.
        if "\0" in request.path:
            raise not_found("The path")
        if "%00" in request.META.get("QUERY_STRING", ""):
            raise Refusal(422, "invalid", "The query holds a NUL character.")
        if request.META.get("QUERY_STRING"):
            self._refuse_unknown_parameters(request)

    def _refuse_unknown_parameters(self, request: Request) -> None:
        """A mistyped filter must not return everything, and a mistyped `dryRun` must not store anything."""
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

    def handle_exception(self, exc: Exception) -> Any:
        return error_response(exc)

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(response, Response):
            headers = {name: value for name, value in response.items() if name != "Content-Type"}
            response = json_response(response.data, response.status_code, headers)
        elif not isinstance(response, HttpResponseBase):
            response = json_response(response)
        if response.status_code == 405:
            response["Allow"] = ", ".join(self.allowed_methods)
        return response

    @property
    def default_response_headers(self) -> dict[str, str]:
        return {}


def bearer(request: HttpRequest) -> str:
    scheme, _, token = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Refusal(401, "unauthenticated", "Send a token in the header `Authorization: Bearer <token>`.")
    return str(token.strip())


def authenticate(request: HttpRequest) -> Caller:
    """Who sent the request, which counts against their token's rate limit."""
    token = bearer(request)
    caller = tokens.authenticate(token)
    ratelimit.spend(token)
    return caller


def json_response(body: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> HttpResponse:
    content = b"" if status == 204 else jsontext.dumps(body)
    response = HttpResponse(content, content_type="application/json", status=status, headers=headers)
    response["Content-Length"] = len(content)
    return response


def error_response(error: Exception) -> HttpResponse:
    refusal = as_refusal(error)
    response = json_response(refusal.body(), refusal.status)
    if refusal.status == 401:
        response["WWW-Authenticate"] = "Bearer"
    if refusal.retry_after is not None:
        response["Retry-After"] = refusal.retry_after
    return response


def as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case APIException():
            return Refusal(error.status_code, error.default_code, str(error.detail))
        case Http404():
            return not_found("The path")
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
    """Like `path("api/runs/<uuid:id>", …)`, but it matches with a trailing slash too."""
    callback = view.as_view() if isinstance(view, type) and issubclass(view, APIView) else view
    return URLPattern(_SlashOptional(pattern, name=name, is_endpoint=True), callback, name=name)


def paginate(
    request: Request, queryset: QuerySet[Any, Any], ordering: Sequence[str], render: Callable[[Any], Json]
) -> Response:
    """One page of a list. `ordering` names columns that are never null and together unique: `("-created_at", "-id")`.

    The cursor holds the last row's values, so a page costs the same however deep it is, and rows that come or go in
    the meantime cause no gap or repeat.
    """
    limit = _limit(request)
    salt = f"page of {queryset.model._meta.label} by {' '.join(ordering)}"
    if cursor := request.query_params.get("cursor"):
        try:
            queryset = queryset.filter(_after(ordering, signing.Signer(salt=salt).unsign_object(cursor)))
        except signing.BadSignature:
            raise invalid("The query is malformed", [Fault(("cursor",), "should come from a page's `next`")]) from None
    rows = list(queryset.order_by(*ordering)[: limit + 1])
    following = None
    if len(rows) > limit:
        last, columns = rows[limit - 1], [each.removeprefix("-") for each in ordering]
        values = [str(last[column] if isinstance(last, dict) else getattr(last, column)) for column in columns]
        cursor = signing.Signer(salt=salt).sign_object(values)
        following = replace_query_param(request.build_absolute_uri(), "cursor", cursor)
    return Response({"results": [render(row) for row in rows[:limit]], "next": following})


def _limit(request: Request) -> int:
    text = request.query_params.get("limit", str(DEFAULT_PAGE_SIZE))
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_PAGE_SIZE):
        raise invalid("The query is malformed", [Fault(("limit",), f"should be a number from 1 to {MAX_PAGE_SIZE:,}")])
    return int(text)


def _after(ordering: Sequence[str], values: Sequence[str]) -> Q:
    column, beyond = ordering[0].removeprefix("-"), "lt" if ordering[0].startswith("-") else "gt"
    past = Q(**{f"{column}__{beyond}": values[0]})
    if len(ordering) == 1:
        return past
    # The first term bounds the index scan, which an OR alone would not.
    return Q(**{f"{column}__{beyond}e": values[0]}) & (past | _after(ordering[1:], values[1:]))

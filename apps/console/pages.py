"""This module holds what every page shares: the login, the caller, the page for a refusal, and the frame."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, Concatenate

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.csrf import csrf_failure

from apps.console import submissions
from apps.console.site import site
from apps.console.visitors import caller_of
from apps.core.api import as_refusal
from ctxmesh.cli.terminal.text import printable
from ctxmesh.engine.store import Gone
from ctxmesh.engine.transaction import NewerVersion
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller

View = Callable[Concatenate[HttpRequest, Caller, ...], HttpResponse]

# A second line of defence for agents' text. Unfold's Alpine.js needs `eval`.
_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_DEAD_ENDS = {
    "forbidden": "Not allowed",
    "not_found": "Not found",
    "method_not_allowed": "Not a page",
    "changed_meanwhile": "Changed meanwhile",
}
"""Any other refusal of an action is told on the page that it was taken from."""


def guarded(view: View, methods: Sequence[str]) -> Callable[..., HttpResponse]:
    """Wrap a view so that it needs a login, is given the caller, acts once, and shows its refusals."""

    def respond(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            if request.method not in methods:
                raise Refusal(405, "method_not_allowed", "Nothing was done. Use the button on the page itself.")
            if any("\0" in text for text in _texts_of(request)):
                raise Refusal(422, "invalid", "The request holds a NUL character.")
            request.POST = _as_typed(request.POST)  # type: ignore[assignment]
            return submissions.once(request, lambda: view(request, caller_of(request), **arguments))
        except (Refusal, Gone, NewerVersion) as error:
            refusal = as_refusal(error)
            if request.method == "POST" and refusal.code not in _DEAD_ENDS:
                messages.error(request, refusal.message[:1000])
                return back(request)
            title = _DEAD_ENDS.get(refusal.code, "Not available" if refusal.status == 503 else "Not understood")
            response = render(request, "refusal", title, status=refusal.status, refusal=refusal)
            response["Allow"] = ", ".join(methods)
            return response

    protected: Callable[..., HttpResponse] = site.admin_view(respond)

    def admit(request: HttpRequest, **arguments: Any) -> HttpResponse:
        return _log_in_again(request) if _has_lapsed(request) else protected(request, **arguments)

    return admit


def refuse_forgery(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Answer a form that lacks its CSRF token. That cookie can go together with the login's."""
    is_logging_in = request.path.startswith(reverse("admin:login"))
    return _log_in_again(request) if _has_lapsed(request) and not is_logging_in else csrf_failure(request, reason)


def _has_lapsed(request: HttpRequest) -> bool:
    return request.method == "POST" and not site.has_permission(request)


def _log_in_again(request: HttpRequest) -> HttpResponse:
    """Lead through the login to the page that the form was on, where its draft waits."""
    messages.warning(request, "Your login had ended, so nothing was done. Log in, and send the form again.")
    return redirect_to_login(_origin(request), reverse("admin:login"))


def _texts_of(request: HttpRequest) -> Iterator[str]:
    yield request.path
    for _, values in chain(request.GET.lists(), request.POST.lists()):
        yield from values


def _as_typed(posted: QueryDict) -> QueryDict:
    """Return the form's fields with the line ends that they had on the page. A browser sends each as CRLF."""
    typed = posted.copy()
    for name, values in posted.lists():
        typed.setlist(name, [value.replace("\r\n", "\n") for value in values])
    return typed


def render(request: HttpRequest, template: str, title: str, /, status: int = 200, **context: Any) -> HttpResponse:
    frame = {**site.each_context(request), "title": title, "caller": caller_of(request)}
    frame["address"] = _origin(request) if request.method == "POST" else ""
    return fragment(request, template, status=status, **frame, **context)


def fragment(request: HttpRequest, template: str, /, status: int = 200, **context: Any) -> HttpResponse:
    # JSON can hold what a page cannot (a lone surrogate), and what would mislead an approver (reordering marks).
    html = printable(render_to_string(f"console/{template}.html", context, request).replace("\r\n", "\n"))
    return HttpResponse(html, status=status, headers={"Content-Security-Policy": _POLICY})


def back(request: HttpRequest) -> HttpResponse:
    """Redirect to the page that the form was on."""
    return HttpResponseRedirect(_origin(request))


def _origin(request: HttpRequest) -> str:
    origin = request.headers.get("Referer", "")
    is_ours = url_has_allowed_host_and_scheme(origin, {request.get_host()})
    return origin if is_ours else reverse("admin:index")

"""This module holds what every page shares: the login, the caller, the page for a refusal, and the frame."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Concatenate

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_http_methods

from apps.console.site import site
from apps.console.visitors import caller_of
from apps.core.api import as_refusal
from ctxmesh.cli.terminal.text import printable
from ctxmesh.engine.core import Gone
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller

View = Callable[Concatenate[HttpRequest, Caller, ...], HttpResponse]

# A second line of defence for agents' text. Unfold's Alpine.js needs `eval`.
_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_DEAD_ENDS = {"forbidden": "Not allowed", "not_found": "Not found"}
"""Any other refusal of an action is told on the page that it was taken from."""


def guarded(view: View, methods: Sequence[str]) -> Callable[..., HttpResponse]:
    """Wrap a view so that it needs a login, is given the caller, and shows a refusal as a page or a message."""

    def respond(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            if any("\0" in text for text in chain([request.path], request.GET.values(), request.POST.values())):
                raise Refusal(422, "invalid", "The request holds a NUL character.")
            request.POST = _as_typed(request.POST)  # type: ignore[assignment]
            return view(request, caller_of(request), **arguments)
        except (Refusal, Gone) as error:
            refusal = as_refusal(error)
            if request.method == "POST" and refusal.code not in _DEAD_ENDS:
                messages.error(request, refusal.message[:1000])
                return back(request)
            title = _DEAD_ENDS.get(refusal.code, "Not understood")
            return render(request, "refusal", title, status=refusal.status, refusal=refusal)

    return site.admin_view(require_http_methods(methods)(respond))  # type: ignore[no-any-return]


def _as_typed(posted: QueryDict) -> QueryDict:
    """Return the form's fields with the line ends that they had on the page. A browser sends each as CRLF."""
    typed = posted.copy()
    for name, values in posted.lists():
        typed.setlist(name, [value.replace("\r\n", "\n") for value in values])
    return typed


def render(request: HttpRequest, template: str, title: str, /, status: int = 200, **context: Any) -> HttpResponse:
    frame = {**site.each_context(request), "title": title, "caller": caller_of(request)}
    return fragment(request, template, status=status, **frame, **context)


def fragment(request: HttpRequest, template: str, /, status: int = 200, **context: Any) -> HttpResponse:
    # JSON can hold what a page cannot (a lone surrogate), and what would mislead an approver (reordering marks).
    html = printable(render_to_string(f"console/{template}.html", context, request).replace("\r\n", "\n"))
    return HttpResponse(html, status=status, headers={"Content-Security-Policy": _POLICY})


def back(request: HttpRequest) -> HttpResponse:
    """Redirect to the page that the form was on."""
    origin = request.headers.get("Referer", "")
    is_ours = url_has_allowed_host_and_scheme(origin, {request.get_host()})
    return HttpResponseRedirect(origin if is_ours else reverse("admin:index"))

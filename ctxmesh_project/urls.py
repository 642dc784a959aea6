import sys

from django.db import OperationalError
from django.http import HttpRequest, HttpResponse
from django.urls import include, path
from django.views.defaults import server_error
from django.views.generic import RedirectView

urlpatterns = [
    path("", include("apps.runs.urls")),
    path("", include("apps.agents.urls")),
    path("", include("apps.workflows.urls")),
    path("", include("apps.conversations.urls")),
    path("", include("apps.mesh.urls")),
    path("", include("apps.telemetry.urls")),
    path("", include("apps.registry.urls")),
    path("", include("apps.accounts.urls")),
    path("", include("apps.core.urls")),
    path("admin/", include("apps.console.urls")),
    path("", RedirectView.as_view(url="/admin/")),
]


def handler500(request: HttpRequest) -> HttpResponse:
    """Answer 503 while the database is away, on the admin's pages as in the API."""
    if isinstance(sys.exception(), OperationalError):
        text = "The database cannot be reached. Try again shortly."
        return HttpResponse(text, status=503, content_type="text/plain", headers={"Retry-After": "1"})
    return server_error(request)

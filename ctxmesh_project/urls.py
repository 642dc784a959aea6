from django.urls import include, path
from django.views.generic import RedirectView

urlpatterns = [
    path("", include("apps.runs.urls")),
    path("", include("apps.workflows.urls")),
    path("", include("apps.conversations.urls")),
    path("", include("apps.registry.urls")),
    path("admin/", include("ctxmesh_project.console.urls")),
    path("", RedirectView.as_view(url="/admin/")),
]

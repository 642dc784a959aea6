"""These are the routes that start, fork, retry and signal workflows."""

from apps.core.api import route
from apps.workflows import views

urlpatterns = [
    route("api/workflows/<str:name>/runs", views.StoredRuns),
    route("api/workflows/<str:name>/recordings", views.Recordings),
    route("api/workflows/runs", views.InlineRuns),
    route("api/workflows/spec-schema", views.SpecSchema),
    route("api/runs/<uuid:id>/fork", views.Fork),
    route("api/runs/<uuid:id>/retry", views.Retry),
    route("api/runs/<uuid:id>/signals/<str:name>", views.Signals),
]

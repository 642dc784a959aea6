from apps.registry.api.base import route
from apps.workflows import api

urlpatterns = [
    route("api/workflows/<str:name>/runs", api.StoredRuns),
    route("api/workflows/runs", api.InlineRuns),
    route("api/workflows/spec-schema", api.SpecSchema),
    route("api/runs/<uuid:id>/fork", api.Fork),
]

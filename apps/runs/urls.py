from apps.core.api import route
from apps.runs.api import health, runs

urlpatterns = [
    route("api/runs/<uuid:id>", runs.OneRun),
    route("api/runs", runs.Runs),
    route("api/runs/<uuid:id>/tree", runs.RunTree),
    route("api/runs/<uuid:id>/events", runs.RunEvents),
    route("api/runs/<uuid:id>/cancel", runs.Cancel),
    route("api/runs/<uuid:id>/resume", runs.Resume),
    route("api/runs/<uuid:id>/complete", runs.Complete),
    route("api/approvals", runs.Approvals),
    route("api/health", health.Health),
]

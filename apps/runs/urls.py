from apps.core.api import route
from apps.mesh import views as mesh
from apps.runs.api import health, runs
from apps.telemetry.views import Metrics

_LETTERS = "api/namespaces/<str:namespace>/agentregistries/<str:name>/dead-letters"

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
    route("api/mesh/hops", mesh.Hops),
    route(_LETTERS, mesh.DeadLetters),
    route(f"{_LETTERS}/<uuid:id>", mesh.OneDeadLetter),
    route(f"{_LETTERS}/<uuid:id>/redrive", mesh.Redrive),
    route("metrics", Metrics),
]

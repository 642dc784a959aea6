from apps.core.api import route
from apps.runs import health, views

urlpatterns = [
    route("api/runs/<uuid:id>", views.OneRun),
    route("api/runs", views.Runs),
    route("api/runs/<uuid:id>/tree", views.RunTree),
    route("api/runs/<uuid:id>/events", views.RunEvents),
    route("api/runs/<uuid:id>/cancel", views.Cancel),
    route("api/runs/<uuid:id>/resume", views.Resume),
    route("api/approvals", views.Approvals),
    route("api/health", health.Health),
]

from apps.registry.api.base import route
from apps.runs.mesh import api

_LETTERS = "api/namespaces/<str:namespace>/agentregistries/<str:name>/dead-letters"

urlpatterns = [
    route("api/mesh/hops", api.Hops),
    route("api/mesh/reports", api.Reports),
    route(_LETTERS, api.DeadLetters),
    route(f"{_LETTERS}/<uuid:id>", api.OneDeadLetter),
    route(f"{_LETTERS}/<uuid:id>/redrive", api.Redrive),
]

"""These are the routes for hops and dead letters."""

from apps.core.api import route
from apps.mesh import views

_LETTERS = "api/namespaces/<str:namespace>/agentregistries/<str:name>/dead-letters"

urlpatterns = [
    route("api/mesh/hops", views.Hops),
    route(_LETTERS, views.DeadLetters),
    route(f"{_LETTERS}/<uuid:id>", views.OneDeadLetter),
    route(f"{_LETTERS}/<uuid:id>/redrive", views.Redrive),
]

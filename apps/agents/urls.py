"""These are the routes about an agent's run: its late answer, and its turns."""

from apps.agents import views
from apps.core.api import route

urlpatterns = [route("api/runs/<uuid:id>/complete", views.Complete), route("api/runs/<uuid:id>/turns", views.Turns)]

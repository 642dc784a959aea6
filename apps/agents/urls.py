"""This is the route by which an agent answers late."""

from apps.agents import views
from apps.core.api import route

urlpatterns = [route("api/runs/<uuid:id>/complete", views.Complete)]

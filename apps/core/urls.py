from django.urls import re_path

from apps.core import views
from apps.core.api import route

urlpatterns = [
    route("api/schema", views.Schema, name="api-schema"),
    route("api/docs", views.Docs),
    # This takes whatever is left under /api, so the project includes this module after every other app's routes.
    re_path("^api(?:/|$)", views.unknown_path),
]

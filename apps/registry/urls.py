from django.urls import re_path

from apps.accounts import views
from apps.core.api import route
from apps.registry import views

urlpatterns = [
    *views.routes(),
    route("api/whoami", views.WhoAmI),
    route("api/schema", views.Schema, name="api-schema"),
    route("api/docs", views.Docs),
    route(".well-known/jwks.json", views.KeySet),
    # This takes whatever is left under /api, so the project includes this module after every other app's routes.
    re_path("^api(?:/|$)", views.unknown_path),
]

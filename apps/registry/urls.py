from django.urls import re_path

from apps.registry.api import discovery, resources
from apps.registry.api.base import route

urlpatterns = [
    *resources.routes(),
    route("api/whoami", discovery.WhoAmI),
    route("api/schema", discovery.Schema, name="api-schema"),
    route("api/docs", discovery.Docs),
    route(".well-known/jwks.json", discovery.KeySet),
    # This takes whatever is left under /api, so the project includes this module after every other app's routes.
    re_path("^api(?:/|$)", discovery.unknown_path),
]

from apps.registry.api.base import route
from apps.runs.telemetry import api

urlpatterns = [route("metrics", api.Metrics)]

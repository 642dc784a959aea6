from apps.core.api import route
from apps.telemetry.views import Metrics

urlpatterns = [route("metrics", Metrics)]

from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

urlpatterns = [
    path("", include("apps.runs.urls")),
    path("", include("apps.workflows.urls")),
    path("", include("apps.conversations.urls")),
    path("", include("apps.registry.urls")),
    path("admin/", admin.site.urls),
    path("", RedirectView.as_view(url="/admin/")),
]
